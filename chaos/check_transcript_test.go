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
	speech []store.Speech
	// due is when the event before it was made, and so no later than the cell's start.
	due time.Time
}

// checkTranscript wants the events in order, each call followed by its one result, and each timer
// just after its wait. It returns the cells.
func (a *audit) checkTranscript() (records []record) {
	var (
		open   []store.ToolCall
		speech []store.Speech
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
			if body.Source == store.SourceTimer {
				a.timers++
				if wait == nil || wait.Reason != body.Text || wait.Until.IsZero() {
					a.violated("event %d is the timer of %s, which nothing waits for", event.Seq, body.Text)
				}
				wait = nil
			}
		case store.ModelResponse:
			if len(open) > 0 {
				a.violated("event %d comes before the result of %s", event.Seq, open[0].ID)
			}
			open, wait, due = body.ToolCalls, nil, event.At
		case store.Speech:
			speech = append(speech, body)
		case store.ToolResult:
			if len(open) == 0 || open[0].ID != body.CallID {
				a.violated("event %d is a result for %s, which is not the next call", event.Seq, body.CallID)
				continue
			}
			records = append(records, record{a.cellOf(open[0]), body, speech, due})
			open, speech, due = open[1:], nil, event.At
			if body.Wait != nil {
				wait = body.Wait
			}
		}
	}
	if len(open) > 0 || len(speech) > 0 {
		a.violated("it ends with %d calls and %d messages that have no result", len(open), len(speech))
	}
	return records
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

// checkRequests wants each request that the model got to be a beginning of the final transcript,
// and to have a usage record of its own. The model has checked that each was valid.
func (a *audit) checkRequests() {
	conversation := slices.DeleteFunc(slices.Clone(a.events), func(event store.Event) bool {
		return event.Body.Type() == store.RequestUsage{}.Type() || event.Body.Type() == store.Speech{}.Type()
	})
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
		messages := request.Messages[1:] // The first is the system prompt.
		if len(messages) > len(conversation) || !slices.EqualFunc(messages, conversation[:len(messages)], shows) {
			a.violated("a request of %d messages is not how the transcript begins", size)
		}
	}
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
