// Package records streams the rows of a file as JSON objects: JSONL, a JSON array, a table such as
// CSV, or an .xlsx workbook. Of text it holds one row at a time, and a bad row costs no other. It knows
// nothing of what rows mean.
package records

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

const (
	// maxRowBytes is the most that one row may take up in the file.
	maxRowBytes = 64 << 20
	// maxSkippedBytes is how far a row that is too large is followed in search of the next. A pipe may never end.
	maxSkippedBytes = 4 * maxRowBytes
	// sampleBytes is how much of a file shows its format.
	sampleBytes = 64 << 10
)

// Record is one row of a file.
type Record struct {
	// Line is where the row starts, from 1.
	Line int
	// Sheet is set for a workbook's row, whose number is then Line.
	Sheet string
	// JSON is a compact object, which the caller may keep. A table's values are strings, in the order
	// of its columns. A second column named x is x_2, and a third column with no name is column_3.
	JSON json.RawMessage
	// Err says why this row has no JSON, and names its place. A row may have up to 64 MiB.
	Err error
}

// Place says where a person finds the row.
func (r Record) Place() string {
	if r.Sheet != "" {
		return fmt.Sprintf("row %d of sheet %q", r.Line, r.Sheet)
	}
	return fmt.Sprintf("line %d", r.Line)
}

// Options say how to read a file.
type Options struct {
	Encoding textfile.Encoding
	// Sheet picks one of a workbook's. Without it or EverySheet, one with several tables is refused.
	Sheet      string
	EverySheet bool
}

// File is an open file of rows.
type File struct {
	name   string
	closer io.Closer
	// input is nil for a workbook.
	input *scanner
	// next returns io.EOF after the last row.
	next func() (Record, error)
}

// startsAsJSON does not match a header such as "[id],text".
var startsAsJSON = regexp.MustCompile(`^(\s|(#|//|\x60).*\n)*(\{\s*["}]|\[\s*[{\]])`)

// Open opens a file, or standard input for "-". Its contents and its name tell its format.
func Open(path string, options Options) (*File, error) {
	raw, err := textfile.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{name: textfile.Name(path), closer: raw}
	if err := f.start(path, bufio.NewReader(raw), options); err != nil {
		raw.Close()
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	return f, nil
}

func (f *File) start(path string, raw *bufio.Reader, options Options) error {
	if signature, _ := raw.Peek(len(zipSignature)); string(signature) == zipSignature {
		book, err := openWorkbook(raw, options)
		if err == nil {
			f.next = book.next
		}
		return err
	}
	if options.Sheet != "" {
		return errors.New("it is no .xlsx workbook, and so has no sheets: drop --sheet")
	}
	text, err := options.Encoding.For(path).NewReader(raw)
	if err != nil {
		return err
	}
	buffered := bufio.NewReaderSize(text, sampleBytes)
	sample, err := buffered.Peek(sampleBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	f.input = newScanner(buffered)
	if slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(path))) || startsAsJSON.Match(sample) {
		f.next = (&objects{scanner: f.input}).next
	} else {
		f.next = newTable(f.input, guessLayout(sample)).next
	}
	return nil
}

// All yields the rows that have yet to be read. An error ends it, and means that the rest of the
// file cannot be read. A file may have no rows.
func (f *File) All() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for {
			record, err := f.next()
			if f.input != nil && f.input.err != nil {
				err = f.input.err
			}
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(Record{}, fmt.Errorf("%s: %w", f.name, err))
				return
			}
			if record.Err != nil {
				record.Err = fmt.Errorf("%s: %w", record.Place(), record.Err)
			}
			if !yield(record, nil) {
				return
			}
		}
	}
}

// Close closes the file, but never standard input.
func (f *File) Close() error { return f.closer.Close() }
