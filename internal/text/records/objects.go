package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/dormouse/dormouse/internal/text/jsonc"
)

// maxDepth is as deep as encoding/json reads.
const maxDepth = 10_000

// ErrNotObject is in the error of a row that is JSON of another kind.
var ErrNotObject = errors.New(`write each row as one object, such as {"text": "…"}`)

var errCutArray = errors.New(`the array has no closing "]": the file is cut short, or has a stray quote or bracket`)

// objects reads JSON objects that follow one another, or are the items of an array.
type objects struct {
	*scanner
	started bool
	// isArray means that the file starts with an array, and inArray that one is open.
	isArray, inArray bool
}

func (o *objects) next() (Record, error) {
	if err := o.seek(); err != nil {
		return Record{}, err
	}
	o.begin()
	record := Record{Line: o.line}
	switch {
	case o.at("{") || o.inArray && o.at("["):
		o.takeBrackets()
	case o.inArray && o.at(`"`):
		o.take()
		o.takeString()
	case o.inArray:
		o.takeUntil(",]\n")
	}
	if o.inArray && o.peek() == eof {
		return Record{}, errCutArray
	}
	record.JSON, record.Err = o.object()
	if o.inArray || len(o.text) > 0 && o.blank {
		return record, nil
	}
	// Outside an array, what follows on the line is another row only if it looks like one.
	o.takeWhile(" \t,")
	if o.peek() != eof && !o.at("\n") && (record.Err != nil || !o.at("{")) {
		o.takeUntil("\n")
		record.JSON, record.Err = o.object()
	}
	return record, nil
}

// seek goes to the start of the next row.
func (o *objects) seek() error {
	for {
		o.takeWhile(" \t\n,")
		switch {
		case o.peek() == eof && o.inArray:
			return errCutArray
		case o.peek() == eof:
			return io.EOF
		case o.at("#/`"): // a comment, or a Markdown fence
			o.takeUntil("\n")
		case o.at("]") && o.inArray:
			o.take()
			o.inArray = false
		case o.at("[") && !o.inArray && (o.isArray || !o.started):
			o.take()
			o.isArray, o.inArray = true, true
		default:
			o.started = true
			return nil
		}
	}
}

// takeBrackets takes a value up to its closing bracket. If that is missing, it stops at the line
// that starts the next row.
func (o *objects) takeBrackets() {
	var (
		indent = o.indent
		open   []byte
		last   int
		// spread means that the value may go on over lines, which a row of JSONL does not.
		spread = o.inArray
	)
	for {
		switch b := o.take(); b {
		case eof:
			return
		case ' ', '\t':
		case '\n':
			spread = spread || len(open) == 1 && last == '{'
			o.takeWhile(" \t")
			wantsValue := last == ':' || open[len(open)-1] == '[' && (last == '[' || last == ',')
			if o.indent <= indent && o.at("{") && (!spread || !wantsValue) {
				return
			}
			if o.indent <= indent && !spread && !o.at("\"}]\n") {
				return
			}
		case '"':
			o.takeString()
			last = b
		case '{', '[':
			last = b
			if len(open) <= maxDepth {
				open = append(open, byte(b))
			}
		case '}', ']':
			last = b
			open = open[:len(open)-1]
			if len(open) == 0 {
				return
			}
		default:
			last = b
		}
	}
}

// takeString takes the rest of a string, which cannot pass the end of its line.
func (o *objects) takeString() {
	for {
		o.takeUntil("\"\\\n")
		if o.at("\n") || o.take() != '\\' {
			return
		}
		if !o.at("\n") {
			o.take()
		}
	}
}

// object returns the row's text as a compact object.
func (o *objects) object() (json.RawMessage, error) {
	if o.over {
		return nil, o.tooLarge()
	}
	compact := bytes.NewBuffer(make([]byte, 0, len(o.text)))
	err := json.Compact(compact, o.text)
	if err != nil {
		err = json.Compact(compact, jsonc.Finite(jsonc.Strip(o.text)))
	}
	if err != nil {
		return nil, fmt.Errorf(`bad JSON (%w): write each row as one object, such as {"text": "…"}`, err)
	}
	if compact.Bytes()[0] != '{' {
		return nil, fmt.Errorf("got %.40s: %w", compact.Bytes(), ErrNotObject)
	}
	return compact.Bytes(), nil
}
