package knowledge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/records"
)

// maxRecordBytes bounds the time that scoring a record takes.
const maxRecordBytes = 1 << 20

var errNoAnswer = errors.New(`give each record an "answer" or a "text"`)

// rows yields the records of JSONL, a JSON list or a table.
func (file source) rows(yield func(Record, error) bool) {
	input, err := records.Open(file.path)
	if err != nil {
		yield(Record{}, err)
		return
	}
	defer input.Close()
	count := 0
	for row, err := range input.All() {
		var record Record
		if err == nil {
			record, err = file.parseRow(row, count)
		}
		if count++; !yield(record, err) || err != nil {
			return
		}
	}
	if count == 0 {
		yield(Record{}, unfitError{reasonEmpty, fmt.Errorf("%s has no records: %w", file.given, errNoAnswer)})
	}
}

// startsWithRecord tells rows from prose, whose first line could well be "Answer".
func (file source) startsWithRecord() bool {
	input, err := records.Open(file.path)
	if err != nil {
		return false
	}
	defer input.Close()
	for row := range input.All() {
		record, err := parseRecord(row.JSON)
		return err == nil && (record.ID != "" || record.Question != "")
	}
	return false
}

// parseRow reads the row that has index others before it.
func (file source) parseRow(row records.Record, index int) (Record, error) {
	if row.Err != nil {
		err := fmt.Errorf("%s: %w", file.given, row.Err)
		if index == 0 && errors.Is(err, records.ErrNotObject) {
			return Record{}, unfitError{reasonNoAnswers, err}
		}
		return Record{}, err
	}
	record, err := parseRecord(row.JSON)
	if err != nil {
		err = fmt.Errorf("%s: line %d: %w", file.given, row.Line, err)
	}
	if index == 0 && errors.Is(err, errNoAnswer) {
		err = unfitError{reasonNoAnswers, err}
	}
	record.ID = cmp.Or(record.ID, fmt.Sprintf("%s#%d", file.name, index+1))
	return record, err
}

func parseRecord(object json.RawMessage) (Record, error) {
	var fields struct{ ID, QType, Question, Answer, Text json.RawMessage } // Any letter case matches.
	if err := json.Unmarshal(object, &fields); err != nil {
		return Record{}, err
	}
	if fields.Answer == nil && fields.Text == nil {
		var all map[string]json.RawMessage
		_ = json.Unmarshal(object, &all) // It was an object just now.
		return Record{}, fmt.Errorf("the record has only %.200q: %w", strings.Join(slices.Sorted(maps.Keys(all)), ", "), errNoAnswer)
	}
	var problem error
	read := func(name string, value json.RawMessage) string {
		text, ok := scalar(value)
		if !ok {
			problem = fmt.Errorf("%q is a list or an object: make it text", name)
		}
		return text
	}
	record := Record{read("id", fields.ID), read("qtype", fields.QType), read("question", fields.Question), read("answer", fields.Answer)}
	if record.Answer == "" {
		record.Answer = read("text", fields.Text)
	}
	switch size := len(record.Question) + len(record.Answer); {
	case problem != nil:
	case size == 0:
		problem = errors.New("the record has no question and no answer: fill it in, or remove it")
	case size > maxRecordBytes:
		problem = fmt.Errorf("the record is over the limit of %d bytes: split it, or add it as a text file", maxRecordBytes)
	}
	return record, problem
}

// scalar returns a string, or a number as it was written. Null is no text.
func scalar(value json.RawMessage) (text string, ok bool) {
	if value == nil || json.Unmarshal(value, &text) == nil {
		return strings.TrimSpace(uncoloured(text)), true
	}
	return string(value), value[0] != '[' && value[0] != '{'
}
