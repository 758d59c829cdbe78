// Package dataset reads files of recorded ReAct trajectories, and replays them. It asks no model,
// and scores nothing.
package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

// listed is how many ids or faults an error names.
const listed = 3

// Record is a question, and how it was once answered.
type Record struct {
	// ID is the record's own, a JSON string or number. For one that has none it is its place, from 1.
	ID json.RawMessage
	// ToolType is the tool that the record says it calls for, or "".
	ToolType     string
	SystemPrompt string
	Query        string
	// Actions are the trajectory's Action lines, and Answer is its final answer. Either may be empty.
	Actions []string
	Answer  string
}

// Name is the id as a person types it.
func (r Record) Name() string {
	var name string
	if json.Unmarshal(r.ID, &name) != nil {
		return string(r.ID)
	}
	return name
}

// File is what a file of trajectories holds.
type File struct {
	Records []Record

	name   string
	faults []error // one for each row that is no record
}

// Read reads the first limit rows of a JSON list or a JSONL file, or all of them if limit is 0. The
// path "-" is standard input. A bad row is no error here: see [File.Check].
func Read(path string, limit int, encoding textfile.Encoding) (*File, error) {
	rows, err := records.Open(path, records.Options{Encoding: encoding})
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	f := &File{name: textfile.Name(path)}
	place := 0
	for row, err := range rows.All() {
		if err != nil {
			return nil, err
		}
		place++
		f.add(row, place)
		if place == limit {
			break
		}
	}
	if place == 0 {
		return nil, fmt.Errorf("%s has no records: write each as %s", f.name, shape)
	}
	return f, nil
}

func (f *File) add(row records.Record, place int) {
	if row.Err != nil {
		f.faults = append(f.faults, row.Err)
		return
	}
	record, err := decode(row.JSON)
	if err != nil {
		f.faults = append(f.faults, fmt.Errorf("%s: %w", row.Place(), err))
		return
	}
	if record.ID == nil {
		record.ID = strconv.AppendInt(nil, int64(place), 10)
	}
	f.Records = append(f.Records, record)
}

// Check reports the rows that are not in Records.
func (f *File) Check() error {
	switch n := len(f.faults); n {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%s: %w", f.name, f.faults[0])
	default:
		return fmt.Errorf("%s has %d rows that cannot be read, among them:\n%w", f.name, n, errors.Join(f.faults[:min(n, listed)]...))
	}
}

// Find returns the first record with this id.
func (f *File) Find(id string) (Record, error) {
	var names []string
	for _, record := range f.Records {
		if record.Name() == id {
			return record, nil
		}
		names = append(names, record.Name())
	}
	if len(names) == 0 {
		return Record{}, f.Check()
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(likeness(b, id), likeness(a, id)) })
	names = names[:min(len(names), listed)]
	for i, name := range names {
		names[i] = strconv.Quote(name)
	}
	return Record{}, errors.Join(fmt.Errorf("%s has no record with the id %q: the nearest are %s", f.name, id, strings.Join(names, ", ")), f.Check())
}

// likeness counts the bytes that two ids share at their ends. Ids are mostly a stem and a number,
// so this finds one whose stem was left out, or whose zeros were.
func likeness(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	most := min(len(a), len(b))
	var head, tail int
	for head < most && a[head] == b[head] {
		head++
	}
	for head+tail < most && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	return head + tail
}
