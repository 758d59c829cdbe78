package knowledge

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// shownChars is how much of an answer a model is shown, unless it asks for all.
const shownChars = 500

// Format returns hits as a model reads them: three lines each, with a blank line between. A field has no
// line breaks or control codes. One of over 500 characters is cut there, and says how to get the rest.
func Format(hits []Hit) string { return list(hits, shortened) }

// FormatWhole is [Format] with no field cut.
func FormatWhole(hits []Hit) string { return list(hits, oneLine) }

func list(hits []Hit, show func(string) string) string {
	if len(hits) == 0 {
		return "[Retrieved] No relevant documents found."
	}
	blocks := make([]string, len(hits))
	for i, hit := range hits {
		blocks[i] = fmt.Sprintf("[Retrieved %d] id=%s qtype=%s\nQuestion: %s\nAnswer: %s",
			i+1, show(hit.ID), show(hit.QType), show(hit.Question), show(hit.Answer))
	}
	return strings.Join(blocks, "\n\n")
}

func shortened(text string) string {
	text = oneLine(text)
	rest := utf8.RuneCountInString(text) - shownChars
	if rest <= 0 {
		return text
	}
	return fmt.Sprintf("%.*s… [truncated: %d more characters; search again with whole=True to read them]", shownChars, text, rest)
}

// oneLine makes one space of each run of white space and control codes.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
