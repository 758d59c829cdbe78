// Package jsonc forgives what people and Python add to JSON, and that cannot be misread: comments, a
// comma before a closing bracket, NaN and Infinity.
package jsonc

import (
	"bytes"
	"encoding/json"
	"regexp"
)

const stringPattern = `"(?:[^"\\\n]|\\.)*"`

var (
	comments = regexp.MustCompile(stringPattern + `|//.*|/\*(?s:.*?)\*/`)
	commas   = regexp.MustCompile(stringPattern + `|,\s*[}\]]`)
	floats   = regexp.MustCompile(stringPattern + `|-?\b(?:NaN|Infinity)\b`)
)

// Strip returns text without comments and such commas. Every line stays where it was, and other mistakes stay too.
func Strip(text []byte) []byte {
	if json.Valid(text) {
		return text
	}
	text = comments.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return append([]byte(" "), bytes.Repeat([]byte("\n"), bytes.Count(match, []byte("\n")))...)
	})
	return commas.ReplaceAllFunc(text, func(match []byte) []byte { return bytes.TrimPrefix(match, []byte(",")) })
}

// Finite returns text with null for each NaN, which is how pandas writes a missing value, and with each
// Infinity in quotes.
func Finite(text []byte) []byte {
	return floats.ReplaceAllFunc(text, func(match []byte) []byte {
		switch {
		case match[0] == '"':
			return match
		case bytes.HasSuffix(match, []byte("NaN")):
			return []byte("null")
		}
		return []byte(`"` + string(match) + `"`)
	})
}
