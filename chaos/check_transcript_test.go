package chaos

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// record is all that the transcript says of one cell.
type record struct {
	cell
	result store.ToolResult
	speech []message
	calls  []store.HostCall
	// due is when the event before it was made, and so no later than the cell's start.
	due time.Time
}

// message is speech with its id.
type message struct {
	id string
	store.Speech
}

// checkTranscript wants the events in order, each call followed by its one result, and each timer
// or condition just after its wait. It returns the cells.
func (a *audit) checkTranscript() (records []record) {
	var (
		open   []store.ToolCall
		speech []message
		calls  []store.HostCall
		wait   *store.Wait
		due    time.Time
		ids    = map[string]bool{}
	)
	for i, event := range a.events {
		if event.Seq != int64(i+1) || ids[event.ID] {
			a.violated("event %d has the number %d and the id %s, one of which is taken", i+1, event.Seq, event.ID)
		}
		ids[event.ID] = true

		switch body := event.Body.(type) {
		case store.UserMessage:
			if len(open) > 0 {
				a.violated("event %d comes before the result of %s", event.Seq, open[0].ID)
			}
			if body.Source == store.SourceTimer || body.Source == store.SourceCondition {
				a.checkWaking(event.Seq, body, wait)
				wait = nil
			}
		case store.ModelResponse:
			if len(open) > 0 {
				a.violated("event %d comes before the result of %s", event.Seq, open[0].ID)
			}
			open, wait, due = body.ToolCalls, nil, event.At
		case store.Speech:
			if body.Hold == "" {
				speech = append(speech, message{event.ID, body})
			}
		case store.HostCall:
			if body.Hold == "" {
				calls = append(calls, body)
			}
		case store.ToolResult:
			if len(open) == 0 || open[0].ID != body.CallID {
				a.violated("event %d is a result for %s, which is not the next call", event.Seq, body.CallID)
				continue
			}
			records = append(records, record{a.cellOf(open[0]), body, speech, calls, due})
			open, speech, calls, due = open[1:], nil, nil, event.At
			if body.Wait != nil {
				wait = body.Wait
			}
		}
	}
	if len(open) > 0 || len(speech)+len(calls) > 0 {
		a.violated("it ends with %d calls and %d messages that have no result, as %+v", len(open)+len(calls), len(speech), a.row.State)
	}
	return records
}

// checkWaking wants a wait to end by its own timer, or by its own condition once the shop has said
// so. Only a kill can keep a condition from being checked.
func (a *audit) checkWaking(seq int64, waking store.UserMessage, wait *store.Wait) {
	if waking.Source == store.SourceTimer {
		a.timers++
		if wait == nil || wait.Reason != waking.Text || wait.Until.IsZero() {
			a.violated("event %d is the timer of %s, which nothing waits for", seq, waking.Text)
		}
		return
	}
	value, met := strings.CutPrefix(waking.Text, "returned: ")
	switch {
	case wait == nil || wait.Every == 0:
		a.violated("event %d is a condition, which nothing waits for", seq)
	case met && (strings.Trim(value, "'") != wait.Reason || a.polls[wait.Reason] < pollsUntilReady):
		a.violated("the condition of %s returned %s, which the shop never said", wait.Reason, value)
	case met:
		a.conditions++
	case len(a.deaths) == 0 && !a.hasty && a.ends == ends{}:
		a.violated("no kernel was killed, and the condition of %s %s", wait.Reason, waking.Text)
	}
}

func (a *audit) cellOf(call store.ToolCall) cell {
	var arguments struct{ Code string }
	err := json.Unmarshal([]byte(call.Arguments), &arguments)
	written, ok := a.written[arguments.Code]
	if err != nil || !ok {
		a.violated("the model never wrote %s", call.Arguments)
	}
	return written
}

// checkFollower wants each event that was ever seen to be there still, unchanged.
func (a *audit) checkFollower() {
	for i, seen := range a.followed {
		if i >= len(a.events) || !reflect.DeepEqual(seen, a.events[i]) {
			a.violated("event %d is not as a follower saw it: %+v", seen.Seq, seen)
		}
	}
}

// checkRequests wants each request that the model got to show the transcript as it once stood,
// and to have a usage record of its own. The model has checked that each was valid.
func (a *audit) checkRequests() {
	// There can be more records than requests, as a worker can die before its request is sent.
	recorded := map[int]int{}
	for _, usage := range bodies[store.RequestUsage](a.events) {
		recorded[usage.MessageCount]++
	}
	for _, request := range a.shown {
		a.requests++
		size := len(request.Messages)
		if recorded[size]--; recorded[size] < 0 {
			a.violated("a request of %d messages has no usage record", size)
		}
		// One with no tool asks for a summary. The first message of any other is the system prompt.
		if len(request.Tools) > 0 && !a.begins(request.Messages[1:]) {
			a.violated("a request of %d messages is not how the transcript begins", size)
		}
	}
	a.compactions += len(bodies[store.Compaction](a.events))
}

// begins reports whether messages are the transcript's first, or a compaction and the first after it.
func (a *audit) begins(messages []llm.Message) bool {
	var through int64
	for _, c := range bodies[store.Compaction](a.events) {
		if lead := len(c.Task); lead < len(messages) && strings.HasSuffix(messages[lead].Content, "\n"+c.Summary) {
			messages, through = messages[lead+1:], c.Through
			break
		}
	}
	conversation := slices.DeleteFunc(slices.Clone(a.events), func(event store.Event) bool {
		switch event.Body.(type) {
		case store.UserMessage, store.ModelResponse, store.ToolResult:
			return event.Seq <= through
		}
		return true
	})
	return len(messages) <= len(conversation) && slices.EqualFunc(messages, conversation[:len(messages)], shows)
}

func shows(message llm.Message, event store.Event) bool {
	switch body := event.Body.(type) {
	case store.UserMessage:
		return message.Role == llm.RoleUser && strings.Contains(message.Content+"\n", body.Text+"\n")
	case store.ModelResponse:
		return message.Role == llm.RoleAssistant && message.Content == body.Content &&
			slices.EqualFunc(message.ToolCalls, body.ToolCalls, func(shown llm.ToolCall, kept store.ToolCall) bool {
				return shown.ID == kept.ID && shown.Arguments == kept.Arguments
			})
	case store.ToolResult:
		return message.Role == llm.RoleTool && message.ToolCallID == body.CallID && message.Content == body.Content
	}
	return false
}
