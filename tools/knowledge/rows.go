package knowledge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/dormouse/dormouse/internal/text/records"
)

// maxRecordBytes bounds the time that scoring a record takes.
const maxRecordBytes = 1 << 20

var errNoAnswer = errors.New(`give each record an "answer" or a "text"`)

// unfitSheetError names a sheet with no answers, beside one that has them.
type unfitSheetError string

func (s unfitSheetError) Error() string { return fmt.Sprintf("the sheet %q has no answers", string(s)) }

func (file source) open() (*records.File, error) {
	return records.Open(file.path, records.Options{Encoding: file.encoding, EverySheet: true})
}

// rows yields the records of JSONL, a JSON list, a table, or each sheet of a workbook that has answers.
func (file source) rows(yield func(Record, error) bool) {
	input, err := file.open()
	if err != nil {
		yield(Record{}, unfitError{reasonUnreadable, err})
		return
	}
	defer input.Close()
	var (
		count int
		unfit []unfitSheetError
		// none is why the file has no records, if it has none.
		none error = unfitError{reasonEmpty, fmt.Errorf("%s has no records: %w", file.given, errNoAnswer)}
	)
	for row, err := range input.All() {
		var record Record
		if err == nil {
			record, err = file.parseRow(row, count)
		}
		if row.Sheet != "" && errors.Is(err, errNoAnswer) { // A sheet's rows all have the same columns.
			if !slices.Contains(unfit, unfitSheetError(row.Sheet)) {
				unfit = append(unfit, unfitSheetError(row.Sheet))
				none = err
			}
			continue
		}
		count++
		if !yield(record, err) || err != nil {
			return
		}
	}
	if count == 0 {
		yield(Record{}, none)
		return
	}
	for _, sheet := range unfit {
		if !yield(Record{}, sheet) {
			return
		}
	}
}

// startsWithRecord tells rows from prose, whose first line could well be "Answer".
func (file source) startsWithRecord() bool {
	input, err := file.open()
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
		err = fmt.Errorf("%s: %s: %w", file.given, row.Place(), err)
	}
	if index == 0 && errors.Is(err, errNoAnswer) {
		err = unfitError{reasonNoAnswers, err}
	}
	record.ID = cmp.Or(record.ID, fmt.Sprintf("%s#%d", file.name, index+1))
	return record, err
}

// spellings are the other names that people give a column. Letter case and punctuation do not count.
var spellings = map[string][]string{
	"question": {"questions", "q", "query", "questiontext"},
	"answer":   {"answers", "answertext"},
	"text":     {"texts"},
}

// besideQuestion are names that mean an answer only in a record with a question.
var besideQuestion = []string{"a", "response", "responses", "reply"}

// row is a record as it is written.
type row map[string]json.RawMessage

// field returns the value under a name, or else the text under one of its spellings.
func (r row) field(name string, more ...string) json.RawMessage {
	if value, ok := r[name]; ok {
		return value
	}
	keys := slices.Sorted(maps.Keys(r))
	for _, spelling := range slices.Concat([]string{name}, spellings[name], more) {
		for _, key := range keys {
			if strings.Map(plainLetter, key) != spelling {
				continue
			}
			if _, isText := scalar(r[key]); isText || spelling == name {
				return r[key]
			}
		}
	}
	return nil
}

func plainLetter(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return unicode.ToLower(r)
	}
	return -1
}

func parseRecord(object json.RawMessage) (Record, error) {
	var r row
	if err := json.Unmarshal(object, &r); err != nil {
		return Record{}, err
	}
	question, answer, text := r.field("question"), r.field("answer"), r.field("text")
	if question != nil && text == nil {
		answer = r.field("answer", besideQuestion...)
	}
	if answer == nil && text == nil {
		return Record{}, fmt.Errorf("the record has only %.200q: %w", strings.Join(slices.Sorted(maps.Keys(r)), ", "), errNoAnswer)
	}
	var problem error
	read := func(name string, value json.RawMessage) string {
		text, ok := scalar(value)
		if !ok {
			problem = fmt.Errorf("%q is a list or an object: make it text", name)
		}
		return text
	}
	record := Record{read("id", r.field("id")), read("qtype", r.field("qtype")), read("question", question), read("answer", answer)}
	if record.Answer == "" {
		record.Answer = read("text", text)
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
