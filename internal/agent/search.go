package agent

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

const (
	maxHits = 100
	// hitRunes is how much of a long event a hit shows, around its first match.
	hitRunes = 2000
)

type searchArgs struct {
	Query string `json:"query"`
	Limit int    `json:"limit"`
}

type hit struct {
	Seq  int64  `json:"seq"`
	At   string `json:"at"`
	Type string `json:"type"`
	Text string `json:"text"`
}

// search finds, newest first, the events that hold every word of a query in any letter case. It reads
// the whole transcript, compacted or not, but for the response that is asking.
func (h *host) search(ctx context.Context, _ kernel.Call, args searchArgs) (json.RawMessage, error) {
	words := strings.Fields(strings.ToLower(args.Query))
	if len(words) == 0 || args.Limit < 1 || args.Limit > maxHits {
		return nil, refusef("runtime.search: give some words to look for, and a limit from 1 to %d", maxHits)
	}
	hits := []hit{}
	for through := h.head; through > 0 && len(hits) < args.Limit; through -= eventsPerPage {
		var page []hit
		err := eachEvent(ctx, h.Store, h.run.Session, max(0, through-eventsPerPage), through, func(event store.Event) {
			if text, found := match(searchable(event.Body), words); found && event.ID != h.answered {
				page = append(page, hit{event.Seq, instant(event.At), event.Body.Type(), text})
			}
		})
		if err != nil {
			return nil, err
		}
		slices.Reverse(page)
		hits = append(hits, page...)
	}
	return encode(hits[:min(len(hits), args.Limit)]), nil
}

func searchable(body store.Body) string {
	switch body := body.(type) {
	case store.UserMessage:
		return body.Text
	case store.ModelResponse:
		parts := []string{body.Content}
		for _, call := range body.ToolCalls {
			code, _ := parseCall(call)
			parts = append(parts, code)
		}
		return paragraphs(parts...)
	case store.ToolResult:
		return body.Content
	case store.Speech:
		return body.Text
	case store.HostCall:
		return body.Name + " " + body.Arguments + "\n" + body.Result
	}
	return ""
}

// match returns the part of a text around the first of some lower-case words, if it has them all.
func match(text string, words []string) (string, bool) {
	lower := strings.ToLower(text)
	if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(lower, word) }) {
		return "", false
	}
	if utf8.RuneCountInString(text) <= hitRunes {
		return text, true
	}
	// Lowering keeps the count of characters, but not of bytes.
	before, _, _ := strings.Cut(lower, words[0])
	runes, at := []rune(text), utf8.RuneCountInString(before)
	start := max(0, min(at-hitRunes/4, len(runes)-hitRunes))
	return "…" + string(runes[start:min(len(runes), start+hitRunes)]) + "…", true
}
