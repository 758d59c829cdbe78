package exchange

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// done is the data with which some streams end.
const done = "[DONE]"

// ErrDone is the [io.EOF] of a stream that has said that it is over, and was not merely closed.
var ErrDone = fmt.Errorf("%s: %w", done, io.EOF)

// Line returns the next line without its line end, even a last one that has
// none, and after that [io.EOF].
func (s *Stream) Line() ([]byte, error) {
	var line []byte
	for len(line) <= maxLine {
		part, err := s.lines.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case err == nil, errors.Is(err, io.EOF) && len(line) > 0:
			return bytes.TrimRight(line, "\r\n"), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
	return nil, errTooLong
}

// Event returns the data of the next server-sent event, on one line, and after the last [ErrDone] or
// [io.EOF]. The body of a server that did not stream is one event.
func (s *Stream) Event() ([]byte, error) {
	var data []byte
	for len(data) <= maxLine {
		line, err := s.Line()
		if err != nil {
			return nil, err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)

		switch {
		case len(line) == 0 && len(data) > 0:
			return data, nil
		case !s.streams && bytes.HasPrefix(line, []byte("{")):
			return s.document(line)
		case string(field) == "error": // Older builds of llama.cpp send this field.
			return slices.Concat([]byte(`{"error":`), value, []byte("}")), nil
		case string(field) == "data" && len(data) == 0 && string(value) == done:
			return nil, ErrDone
		case string(field) == "data" && len(value) > 0:
			s.streams = true
			// Not every server ends an event with a blank line, so do not wait for one.
			if len(data) == 0 && json.Valid(value) {
				return value, nil
			}
			data = append(data, value...)
		}
	}
	return nil, errTooLong
}

// document reads the rest of a plain JSON body.
func (s *Stream) document(data []byte) ([]byte, error) {
	for len(data) <= maxLine {
		line, err := s.Line()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err != nil {
			return nil, err
		}
		data = append(data, line...)
	}
	return nil, errTooLong
}

// Decode reads one piece of a stream. A piece that cannot be read fails the reply, since to skip it could
// drop a line from the middle of a cell.
func Decode(data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return &llm.Error{Kind: llm.Transient, Message: "the server sent a chunk that cannot be read: " + err.Error()}
	}
	return nil
}
