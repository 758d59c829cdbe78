package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// A stepRequest asks for one step's response, as often as it takes to fit the model's context.
type stepRequest struct {
	*session
	in      GenerateInput
	options llm.Options
	commit  store.Commit
	// textOnly withholds the attachments, as a last way to make room.
	textOnly bool
}

// respond asks the model to go on from a transcript, and commits its response after the leading events.
func (r *stepRequest) respond(ctx context.Context, t *transcript, leading ...store.Event) ([]store.Event, error) {
	route, err := r.route()
	if err != nil {
		return nil, err
	}
	request := Request(t.briefing.Text, r.row.Profile, attachment.Recent(t.readBy(route)))
	request.Options, request.CacheKey = r.options, r.row.ID
	request, withheld := request.Withhold(func(a llm.Attachment) bool { return !r.textOnly && r.canShow(a) })
	request, lost, err := attachment.Load(ctx, r.Store, r.run.Session, request)
	if err != nil {
		return nil, err
	}

	commit := r.commit
	commit.Events = leading
	return r.ask(ctx, question{
		request: request, digest: chain(t.digest, request.Messages[0]),
		purpose: r.in.Purpose, step: r.in.Step, streamed: true, commit: commit,
		answer: func(id string, response llm.Response) (store.Body, []store.Event) {
			reply := store.ModelResponse{
				Step:         r.in.Step,
				Content:      response.Message.Content,
				Reasoning:    response.Message.Reasoning,
				ToolCalls:    r.uniqueCalls(id, response.Message.ToolCalls),
				FinishReason: response.FinishReason,
				Extra:        response.Message.Extra,
				Unseen:       t.unanswered(slices.Concat(withheld, lost, response.Unseen)),
			}
			return reply, r.setAside(id, reply)
		},
	})
}

// uniqueCalls gives a new id to each call whose own is missing or taken, as providers refuse those.
func (s *session) uniqueCalls(response string, calls []llm.ToolCall) []store.ToolCall {
	unique := make([]store.ToolCall, len(calls))
	taken := map[string]bool{"": true}
	for i, call := range calls {
		if taken[call.ID] || s.hasCallID(call.ID) {
			call.ID = llm.CallID(executionID(response, i))
		}
		taken[call.ID] = true
		unique[i] = store.ToolCall(call)
	}
	return unique
}

// setAside returns the events that tell the model of a reply that was cut or refused. They commit with
// the reply, so that none of its calls is ever open to run.
func (s *session) setAside(id string, reply store.ModelResponse) (events []store.Event) {
	var why string
	switch llm.EndingOf(reply.FinishReason) {
	case llm.Complete:
		return nil
	case llm.Cut:
		why = "your reply was cut off before its end, so nothing in it ran or was said. Try again, with less in one reply."
	case llm.Refused:
		why = "your reply was refused or filtered, so nothing in it ran or was said."
	}
	now := s.Now()
	for i, toolCall := range reply.ToolCalls {
		events = append(events, skipped(why).event(now, call{toolCall, id, reply.Step, i}))
	}
	if len(events) == 0 {
		reminder := store.UserMessage{Source: store.SourceReminder, Text: "Note: " + why}
		events = append(events, store.Event{ID: job.DerivedID("msg", id), At: now, Body: reminder})
	}
	return events
}

// whyIncomplete is the reason that a turn gives for ending on this reply.
func whyIncomplete(reply store.ModelResponse) string {
	word := job.Clip(reply.FinishReason, 100)
	if llm.EndingOf(reply.FinishReason) == llm.Cut {
		return fmt.Sprintf("the model's replies keep being cut off before their end (%s)", word)
	}
	return fmt.Sprintf("the model or its provider refused to reply (%s): %.300s", word, cmp.Or(strings.TrimSpace(reply.Content), "it gave no reason"))
}
