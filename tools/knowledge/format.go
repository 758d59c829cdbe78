package knowledge

import (
	"fmt"
	"strings"
	"unicode"
)

// shownChars is how much of an answer a model is shown.
const shownChars = 500

// Format returns hits as a model reads them: three lines each, with a blank line between. Each field
// is cut at 500 characters, and has no line breaks or control codes.
func Format(hits []Hit) string {
	if len(hits) == 0 {
		return "[Retrieved] No relevant documents found."
	}
	blocks := make([]string, len(hits))
	for i, hit := range hits {
		blocks[i] = fmt.Sprintf("[Retrieved %d] id=%s qtype=%s\nQuestion: %s\nAnswer: %s",
			i+1, shown(hit.ID), shown(hit.QType), shown(hit.Question), shown(hit.Answer))
	}
	return strings.Join(blocks, "\n\n")
}

func shown(text string) string { return fmt.Sprintf("%.*s", shownChars, oneLine(text)) }

// oneLine makes one space of each run of white space and control codes.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
