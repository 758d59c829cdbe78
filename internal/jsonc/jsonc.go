// Package jsonc forgives the two things that people add to JSON by hand, and that cannot be misread:
// comments, and a comma before a closing bracket.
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
)

// Strip returns text without them. Every line stays where it was, and other mistakes stay too.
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
