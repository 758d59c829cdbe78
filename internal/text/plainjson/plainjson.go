// Package plainjson writes JSON with <, > and & left as they are. A model or a person reads it more
// easily, it is shorter, and raw JSON inside it keeps its spelling. It is not for use in HTML.
package plainjson

import (
	"bytes"
	"encoding/json"
)

// Marshal is [json.Marshal] without the escapes for HTML.
func Marshal(value any) ([]byte, error) { return appendValue(nil, value) }

// AppendString appends text as a JSON string.
func AppendString(to []byte, text string) []byte {
	to, _ = appendValue(to, text) // Any string can be encoded.
	return to
}

func appendValue(to []byte, value any) ([]byte, error) {
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}
