package review

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
)

type rules []delivery.Rule

func (rs rules) Review(_ context.Context, message delivery.Message) (delivery.Verdict, error) {
	verdict := delivery.Verdict{Status: store.SpeechConfirmed, WithFiles: len(message.Files) > 0}
	texts := sync.OnceValue(func() []string { return textsOf(message) }) // A limit on length reads no file.
	for _, rule := range rs {
		switch reason, broken := checkRule(rule, message.Text, texts); {
		case !broken:
		case rule.Status == store.SpeechRejected:
			return delivery.Verdict{Status: store.SpeechRejected, Reason: reason}, nil
		case verdict.Status == store.SpeechConfirmed:
			verdict = delivery.Verdict{Status: store.SpeechHeld, Reason: reason}
		}
	}
	return verdict, nil
}

// textsOf returns all that a pattern is tried on.
func textsOf(message delivery.Message) []string {
	texts := []string{message.Text, asItReads(message.Text)}
	for _, file := range message.Files {
		texts = append(texts, file.Path, asItReads(file.Path))
		if strings.HasPrefix(attachment.Sniff(file.Data), "image/") && !utf8.Valid(file.Data) {
			continue // Its bytes are as good as random, so any short pattern would match by chance.
		}
		// UTF-16 with no byte order mark has a zero byte beside each ASCII character.
		text := textfile.Lossy(file.Data)
		texts = append(texts, string(file.Data), text, asItReads(text), strings.ReplaceAll(text, "\x00", ""))
	}
	return slices.Compact(texts)
}

func checkRule(r delivery.Rule, text string, all func() []string) (reason string, broken bool) {
	if r.Match != nil && slices.ContainsFunc(all(), r.Match.MatchString) {
		return cmp.Or(r.Reason, "it matches the rule "+r.Match.String()), true
	}
	if length := utf8.RuneCountInString(text); r.MaxLength > 0 && length > r.MaxLength {
		return cmp.Or(r.Reason, fmt.Sprintf("it has %d characters, and the limit is %d", length, r.MaxLength)), true
	}
	return "", false
}

// asItReads returns a text in its plainest form. It drops what is invisible first, so that a letter and
// its accent that were parted compose.
func asItReads(text string) string {
	return norm.NFKC.String(strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) ||
			unicode.IsControl(r) && !unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text))
}
