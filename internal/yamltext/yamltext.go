// Package yamltext deals with what happens to YAML as people type and paste it.
package yamltext

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml"
)

// Parse reads one document into plain values. Its error quotes no line of the text, which may hold a key.
func Parse(text []byte) (document any, _ error) {
	if err := yaml.Unmarshal(Unfence(text), &document); err != nil {
		return nil, fmt.Errorf("%s: %s", yaml.FormatError(err, false, false), Mend(text))
	}
	return document, nil
}

// Unfence empties the lines of a Markdown fence that was copied with the text.
func Unfence(text []byte) []byte {
	const fence = "```"
	inner, closed := bytes.CutSuffix(bytes.TrimSpace(text), []byte("\n"+fence))
	if end := bytes.IndexByte(inner, '\n'); closed && end > 0 && bytes.HasPrefix(inner, []byte(fence)) {
		return text[bytes.Index(text, []byte(fence))+end : bytes.LastIndex(text, []byte(fence))]
	}
	return text
}

// Mend is the likeliest cure for a text that does not parse, as parsers speak in the terms of their grammar.
func Mend(text []byte) string {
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
