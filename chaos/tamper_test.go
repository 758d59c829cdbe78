package chaos

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/store"
)

// assertCheckerSeesTampering spoils the evidence of a good run in one way after another. A check
// that then stays silent is broken, or the run gave it nothing to look at.
func (r *rig) assertCheckerSeesTampering() {
	for _, tt := range []struct {
		name   string
		tamper func(*audit)
		want   string
	}{
		{"wakes are lost", drop[store.UserMessage], "letters were lost"},
		{"wakes are doubled", double[store.UserMessage], "letters were lost"},
		{"speech is lost", drop[store.Speech], "has 0 messages"},
		{"speech is doubled", double[store.Speech], "has 2 messages"},
		{"usage is lost", drop[store.RequestUsage], "has no usage record"},
		{"results are lost", drop[store.ToolResult], "comes before the result"},
		{"responses are lost", drop[store.ModelResponse], "cells ran that the transcript does not have"},
		{"no cell ran", func(a *audit) { clear(a.trace.counts) }, "ran 0 times"},
		{"no kernel was killed", func(a *audit) { a.deaths = nil }, "was not killed then"},
		{"held speech is confirmed", edit(func(s *store.Speech) { s.Status = store.SpeechConfirmed }), "is UNKNOWN, and its speech is"},
		{"results change after the model saw them", edit(func(r *store.ToolResult) { r.Content += "." }), "not how the transcript begins"},
		{"results change after a follower saw them", edit(func(r *store.ToolResult) { r.Content += "." }), "not as a follower saw it"},
		{"notes are left out", edit(func(r *store.ToolResult) { r.Content, _, _ = strings.Cut(r.Content, "\nNote: ") }), "had no note"},
	} {
		found := slices.ContainsFunc(r.check(tt.tamper).violations, func(v string) bool { return strings.Contains(v, tt.want) })
		assert.True(r, found, "the checker does not notice when %s", tt.name)
	}
}

func drop[B store.Body](a *audit) { repeat[B](a, 0) }

func double[B store.Body](a *audit) { repeat[B](a, 2) }

func repeat[B store.Body](a *audit, times int) {
	var events []store.Event
	for _, event := range a.events {
		if _, ok := event.Body.(B); ok {
			events = append(events, slices.Repeat([]store.Event{event}, times)...)
		} else {
			events = append(events, event)
		}
	}
	a.events = events
}

func edit[B store.Body](change func(*B)) func(*audit) {
	return func(a *audit) {
		for i, event := range a.events {
			if body, ok := event.Body.(B); ok {
				change(&body)
				a.events[i].Body = body
			}
		}
	}
}
