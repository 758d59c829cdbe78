// Package yamltext reads YAML and JSON as people type and paste them. A value stays as it was typed
// wherever text is wanted. Errors quote no value, which may be a key.
package yamltext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/jsonc"
)

// Documents returns each document in the text of a file that is not empty, as JSON with its keys in order.
func Documents(path string, text []byte, layout Layout) ([]json.RawMessage, error) {
	text = unfence(text)
	// JSON is not left to the YAML parser, which refuses some of it and misreads mistakes in it.
	if slices.Contains([]string{".json", ".jsonc", ".jsonl"}, strings.ToLower(filepath.Ext(path))) || json.Valid(text) {
		return parseJSON(jsonc.Strip(text))
	}
	return parseYAML(text, layout)
}

// Document is [Documents] for a file that may hold only one. An empty file holds null.
func Document(path string, text []byte, layout Layout) (json.RawMessage, error) {
	documents, err := Documents(path, text, layout)
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return json.RawMessage("null"), nil
	case len(documents) > 1:
		return nil, fmt.Errorf("it holds %d documents: make them one, with no --- between", len(documents))
	}
	return documents[0], nil
}

// Parse is [Document] as plain values, with each number a [json.Number].
func Parse(path string, text []byte, layout Layout) (value any, _ error) {
	document, err := Document(path, text, layout)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// unfence empties the lines of a Markdown fence that was copied with the text.
func unfence(text []byte) []byte {
	const fence = "```"
	inner, closed := bytes.CutSuffix(bytes.TrimSpace(text), []byte("\n"+fence))
	if end := bytes.IndexByte(inner, '\n'); closed && end > 0 && bytes.HasPrefix(inner, []byte(fence)) {
		return text[bytes.Index(text, []byte(fence))+end : bytes.LastIndex(text, []byte(fence))]
	}
	return text
}

// mend is the likeliest cure for a text that does not parse, as parsers speak in the terms of their grammar.
func mend(text []byte) string {
	for _, before := range []string{"-", "\n", ":"} {
		if line, found := lineOf(text, before+"\u00a0"); found {
			return fmt.Sprintf("type a plain space for the no-break space on line %d", line)
		}
	}
	if line, found := lineOf(text, "\n\t"); found {
		return fmt.Sprintf("indent with spaces, not with a tab as on line %d", line)
	}
	return `line up the keys of each level, and put quotes around text that holds ": " or starts with a sign such as { or *`
}

// lineOf finds the line on which the first such part ends.
func lineOf(text []byte, part string) (int, bool) {
	head, _, found := bytes.Cut(text, []byte(part))
	return 1 + bytes.Count(head, []byte("\n")) + strings.Count(part, "\n"), found
}
