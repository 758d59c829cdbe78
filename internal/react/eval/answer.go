package eval

import (
	"regexp"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// digits is a run of them with the commas and points inside it, which may be a number.
var (
	digits = regexp.MustCompile(`\d+([.,]\d+)*|\B\.\d+`)
	number = regexp.MustCompile(`^(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$`)
)

// sameAnswer reports whether two answers differ only in case, space, closing punctuation and how
// their numbers are written. An empty answer matches nothing.
func sameAnswer(got, gold string) bool {
	got = normalise(got)
	return got != "" && got == normalise(gold)
}

func normalise(answer string) string {
	answer = cases.Fold().String(norm.NFC.String(answer))
	answer = strings.Join(strings.Fields(strings.ReplaceAll(answer, "−", "-")), " ")
	answer = strings.TrimRight(answer, " .,;:!?…。，；：！？")
	return digits.ReplaceAllStringFunc(answer, plainNumber)
}

// plainNumber works on the text, so that no two long numbers round to one. What is no number, such
// as the version 1.10.0 or the list 1,2, stays as it is.
func plainNumber(text string) string {
	if !number.MatchString(text) {
		return text
	}
	whole, fraction, _ := strings.Cut(strings.ReplaceAll(text, ",", ""), ".")
	if whole = strings.TrimLeft(whole, "0"); whole == "" {
		whole = "0"
	}
	return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), ".")
}
