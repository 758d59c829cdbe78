package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dormouse/dormouse/store"
)

// A tampering spoils the evidence of a good run in one way.
type tampering struct {
	name  string
	spoil func(*audit)
	// want is a part of the violation that the checker must then report.
	want string
}

var tamperings = []tampering{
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
	{"summaries change", edit(func(c *store.Compaction) { c.Summary += "." }), "not how the transcript begins"},
	{"no condition was checked", func(a *audit) { a.polls = nil }, "which the shop never said"},

	{"calls are made twice", reorder(func(o []order) []order { return slices.Repeat(o, 2) }), "happened 2 times"},
	{"calls are never made", reorder(func([]order) []order { return nil }), "happened 0 times, and is completed"},
	{"calls are left out", drop[store.HostCall], "happened 1 times, and is left out"},
	{"calls that happened are errors", edit(func(c *store.HostCall) { c.Status = store.CallError }), "happened 1 times, and is error"},
	{"calls that outlast the budget are kept from the model", edit(hideCalls), "was stopped, and the model was not told"},
	{"holds are cancelled with no cause", func(a *audit) { a.cancels = 0 }, "in a turn that was not"},
	{"calls go ahead of their approval", redecide(func(d *decision) { d.asked = time.Now() }), "before anybody was asked"},
	{"calls go ahead after a rejection", redecide(func(d *decision) { d.stood = &store.Verdict{By: rejecter} }), "happened 1 times, and was not approved"},
	{"calls are not the approved ones", reorder(editOrders), "not as it was approved"},
	{"both verdicts count", redecide(func(d *decision) { d.winners = 2 }), "its verdict stands"},
	{"verdicts are recorded twice", double[store.HostCall], "has 2 verdicts"},
	{"outcomes are lost", drop[store.UserMessage], "reached the transcript 0 times"},
	{"outcomes are doubled", double[store.UserMessage], "reached the transcript 2 times"},
	{"outcomes are kept from the model", func(a *audit) { a.shown = nil }, "was never shown"},

	{"deliveries are lost", func(a *audit) { a.posts = nil }, "never reached the webhook"},
	{"deliveries are out of order", func(a *audit) { slices.Reverse(a.posts) }, "overtook"},
	{"a retry has a new id", repost(func(p *post) { p.id += "." }), "changed between attempts"},
	{"a retry has a new body", repost(func(p *post) { p.body += " " }), "changed between attempts"},
	{"rejected speech is delivered", edit(func(s *store.Speech) { s.Status = store.SpeechRejected }), "had no right to"},

	{"children start twice", rechild(func(c *child) { c.starts++ }), "started 2 times"},
	{"children never ask the model", rechild(func(c *child) { c.requests = 0 }), "never asked the model"},
	{"outcomes lack the answer", edit(func(m *store.UserMessage) { m.Text, _, _ = strings.Cut(m.Text, "\n") }), "lacks its answer"},
	{"children spend for free", func(a *audit) { a.spend.Tokens = a.row.Usage.Total() }, "its spend is"},
}

// mostRuns is how many runs may go by before a check that has noticed nothing counts as broken.
const mostRuns = 3

// assertCheckerSeesTampering wants each one noticed in the evidence of a good run. Chance can leave a run without some
// case, such as a call that outlasts its cell, and then another follows. A run that fails is never made again.
func assertCheckerSeesTampering(t *testing.T) {
	t.Helper()
	unnoticed := slices.Clone(tamperings)
	for n := 1; n <= mostRuns && len(unnoticed) > 0; n++ {
		passed := t.Run(fmt.Sprint("run ", n), func(t *testing.T) {
			unnoticed = slices.DeleteFunc(unnoticed, survive(t).showsTampering)
		})
		if !passed {
			return
		}
	}
	for _, tampering := range unnoticed {
		t.Errorf("the checker does not notice when %s", tampering.name)
	}
}

func (e evidence) showsTampering(t tampering) bool {
	return slices.ContainsFunc(e.check(t.spoil).violations, func(v string) bool { return strings.Contains(v, t.want) })
}

func hideCalls(result *store.ToolResult) {
	result.Content, _, _ = strings.Cut(result.Content, "\nNote: The cell made")
}

func reorder(change func([]order) []order) func(*audit) {
	return func(a *audit) {
		for token, orders := range a.orders {
			a.orders[token] = change(orders)
		}
	}
}

func editOrders(orders []order) (edited []order) {
	for _, o := range orders {
		edited = append(edited, order{o.at, !o.edited})
	}
	return edited
}

func redecide(change func(*decision)) func(*audit) {
	return func(a *audit) { changeEach(a.decisions, change) }
}

func rechild(change func(*child)) func(*audit) {
	return func(a *audit) { changeEach(a.children, change) }
}

func changeEach[V any](values map[string]V, change func(*V)) {
	for key, value := range values {
		change(&value)
		values[key] = value
	}
}

// repost has every delivery made again, with a change.
func repost(change func(*post)) func(*audit) {
	return func(a *audit) {
		for _, p := range a.posts {
			change(&p)
			a.posts = append(a.posts, p)
		}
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
