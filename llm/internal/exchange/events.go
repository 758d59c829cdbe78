package exchange

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// Done is the payload with which some streams end.
const Done = "[DONE]"

// Event returns the data of the next server-sent event, on one line, and after the last [io.EOF]. The
// body of a server that did not stream is one event.
func (c *Call) Event() ([]byte, error) {
	var data []byte
	for len(data) <= MaxLine {
		line, err := c.Line()
		if err != nil {
			return nil, err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)

		switch {
		case len(line) == 0 && len(data) > 0:
			return data, nil
		case !c.streams && bytes.HasPrefix(line, []byte("{")):
			return c.document(line)
		case string(field) == "error": // Older llama.cpp.
			return slices.Concat([]byte(`{"error":`), value, []byte("}")), nil
		case string(field) == "data" && len(value) > 0:
			c.streams = true
			// Not every server ends an event with a blank line, so do not wait for one.
			if len(data) == 0 && (json.Valid(value) || string(value) == Done) {
				return value, nil
			}
			data = append(data, value...)
		}
	}
	return nil, ErrTooLong
}

// document reads the rest of a plain JSON body.
func (c *Call) document(data []byte) ([]byte, error) {
	for len(data) <= MaxLine {
		line, err := c.Line()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err != nil {
			return nil, err
		}
		data = append(data, line...)
	}
	return nil, ErrTooLong
}

// Decode reads one piece of a stream. A piece that cannot be read fails the reply, since to skip it could
// drop a line from the middle of a cell.
func Decode(data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return &llm.Error{Kind: llm.Transient, Message: "the server sent a chunk that cannot be read: " + err.Error()}
	}
	return nil
}
