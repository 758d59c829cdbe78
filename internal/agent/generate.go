package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// GenerateInput is what [Agent.Generate] takes.
type GenerateInput struct {
	Step    int    `json:"step"`
	Purpose string `json:"purpose"`
	// Inbox is the newest message that the model is to read, or 0 if none is new.
	Inbox int64 `json:"inbox,omitempty"`
	// Interrupted means that one of those messages asked for the work under way to be dropped.
	Interrupted bool `json:"interrupted,omitempty"`
	// Timed means that the call counts against a step_timeout, and so is no place for a snapshot.
	Timed bool `json:"timed,omitempty"`
	// Options are the turn's own.
	Options *api.ModelOptions `json:"options,omitempty"`
	// MaxSteps and CellBudget are the turn's limits, of which the model is told. Zero means the default.
	MaxSteps   int          `json:"max_steps,omitempty"`
	CellBudget api.Duration `json:"cell_budget,omitempty"`
}

// GenerateResult is what [Agent.Generate] returns. Its texts are previews.
type GenerateResult struct {
	// Response is the response's event id. It is empty if the model had nothing to answer.
	Response string `json:"response_event_id,omitempty"`
	Thoughts string `json:"thoughts,omitempty"`
	Notes    string `json:"notes,omitempty"`
	// Cells holds the code of each call that may run.
	Cells []string    `json:"cells,omitempty"`
	Usage *api.Tokens `json:"usage,omitempty"`
	// Ending is empty for a complete reply. Any other has no cells, and Reason says what happened.
	Ending llm.Ending `json:"ending,omitempty"`
	Reason string     `json:"reason,omitempty"`
	// Host is where the cells are best sent, if there is more than one host.
	Host string `json:"host,omitempty"`
	// Reopen means that opening the session would now give the turn other settings.
	Reopen bool `json:"reopen,omitempty"`
	// Exhausted says which budget is spent, if one kept the model from being asked.
	Exhausted string `json:"exhausted,omitempty"`
	// Unread is the inbox's newest unread message, if the step may not have read all that it was to. Some may wait for
	// their context. And a store that was restored from a backup can be ahead of the history, and have the step's response.
	Unread int64 `json:"unread,omitempty"`
}

// Generate shows the model its new messages, makes one request, and commits the response. If the
// step has a response already, it returns that one.
func (a *Agent) Generate(ctx context.Context, run Run, in GenerateInput) (GenerateResult, error) {
	a.saves.await(ctx, run.Session)
	events, err := a.Store.Committed(ctx, run.Session, stepOp(run, in.Step))
	if err != nil {
		return GenerateResult{}, err
	}
	if len(events) > 0 {
		result := generateResult(events)
		result.Unread, err = a.inbox(run).Newest(ctx)
		return result, err
	}

	s, err := a.load(ctx, run)
	switch {
	case err != nil:
		return GenerateResult{}, err
	case s.row.Step > in.Step, s.row.Step == in.Step && s.row.Status.Ended():
		return GenerateResult{}, ErrSuperseded
	case s.row.Step == in.Step && len(s.open) > 0:
		// Another attempt has just committed this step, and its cells are not ours to close.
		return GenerateResult{}, store.ErrConflict
	}
	if err := s.stopUnfinished(ctx); err != nil {
		return GenerateResult{}, err
	}
	if !in.Timed {
		s.saveForLastWorker(ctx)
	}
	events, err = s.step(ctx, in)
	if spent, ok := errors.AsType[*budget.SpentError](err); ok {
		return GenerateResult{Exhausted: spent.Error()}, nil
	}
	result := generateResult(events)
	result.Host = s.likelyHost()
	result.Reopen = s.modelOutdated
	if err == nil && s.leftUnread {
		result.Unread, err = a.inbox(run).Newest(ctx)
	}
	return result, err
}

// stepOp names the commit of a step's response.
func stepOp(run Run, step int) string { return fmt.Sprintf("%s/step/%d", run.ID, step) }

// generateResult sums up the events of a step's commit for the workflow.
func generateResult(events []store.Event) (result GenerateResult) {
	for _, event := range events {
		switch body := event.Body.(type) {
		case store.ModelResponse:
			result.Response = event.ID
			result.Thoughts = job.Clip(body.Reasoning, job.SmallPreviewBytes)
			result.Notes = job.Clip(body.Content, job.SmallPreviewBytes)
			if ending := llm.EndingOf(body.FinishReason); ending != llm.Complete {
				result.Ending, result.Reason = ending, whyIncomplete(body)
				continue
			}
			calls := body.ToolCalls[:min(len(body.ToolCalls), maxCalls)]
			for _, call := range calls {
				code, err := parseCall(call)
				if err != nil {
					code = call.Name + " " + call.Arguments
				}
				result.Cells = append(result.Cells, job.Clip(code, job.PreviewBytes/len(calls)))
			}
		case store.RequestUsage:
			result.Usage = body.Usage
		}
	}
	return result
}

// whyIncomplete is the reason that a turn gives for ending on a reply that was cut or refused.
func whyIncomplete(reply store.ModelResponse) string {
	word := job.Clip(reply.FinishReason, 100)
	if llm.EndingOf(reply.FinishReason) == llm.Cut {
		return fmt.Sprintf("the model's replies keep being cut off before their end (%s)", word)
	}
	return fmt.Sprintf("the model or its provider refused to reply (%s): %.300s", word, cmp.Or(strings.TrimSpace(reply.Content), "it gave no reason"))
}

// step returns the events of the step's response, or none if the model has nothing to answer.
func (s *session) step(ctx context.Context, in GenerateInput) ([]store.Event, error) {
	if s.profileErr != nil {
		return nil, s.profileErr
	}
	// The budget comes before the inbox. Messages that cannot be answered then stay there, where a schedule adds no more.
	if _, err := s.checkBudget(ctx, s.row, s.row.Model); err != nil {
		return nil, err
	}
	state := api.State{Status: api.StatusRunning, Step: in.Step}
	if in.Inbox > 0 || len(s.jobs.Ended) > 0 && s.owesResponse() {
		if err := s.readInbox(ctx, in, state); err != nil {
			return nil, err
		}
	}
	commit := store.Commit{Op: stepOp(s.run, in.Step), State: &state}
	if !s.owesResponse() {
		return s.Store.Committed(ctx, s.run.Session, commit.Op)
	}
	if err := s.checkProgram(); err != nil {
		return nil, err
	}
	if host := s.likelyHost(); (host == "" || host == s.Member.Host) && !s.bench.Lives(s.row.Kernel) {
		s.bench.Warm() // Python starts while the model thinks.
	}
	if err := s.preparePackages(ctx); err != nil {
		return nil, err
	}
	if err := s.recordBriefing(ctx, in); err != nil {
		return nil, err
	}
	options := cmp.Or(in.Options, new(api.ModelOptions)).Over(s.profile.Options)
	request := &stepRequest{session: s, in: in, options: job.Options(options), commit: commit}
	return request.respondToFit(ctx)
}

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
	request := Request(t.briefing.Text, r.row.Profile, attachment.Recent(t.messagesFor(route)))
	request.Options = r.options
	request.CacheKey = r.row.ID
	request, withheld := request.Withhold(func(a llm.Attachment) bool { return !r.textOnly && r.canShow(a) })
	request, lost, err := attachment.Load(ctx, r.Store, r.run.Session, request)
	if err != nil {
		return nil, err
	}

	commit := r.commit
	commit.Events = leading
	return r.ask(ctx, modelRequest{
		Request: request, digest: extendDigest(t.digest, request.Messages[0]),
		purpose: r.in.Purpose, step: r.in.Step, streamed: true, commit: commit,
		toEvents: func(id string, response llm.Response) (store.Body, []store.Event) {
			reply := store.ModelResponse{
				Step:         r.in.Step,
				Content:      response.Message.Content,
				Reasoning:    response.Message.Reasoning,
				ToolCalls:    r.uniqueCalls(id, response.Message.ToolCalls),
				FinishReason: response.FinishReason,
				Extra:        response.Message.Extra,
				Unseen:       t.unanswered(slices.Concat(withheld, lost, response.Unseen)),
			}
			return reply, r.skipIncomplete(id, reply)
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

// skipIncomplete returns the events that tell the model of a reply that was cut or refused. They commit with
// the reply, so that none of its calls is ever open to run.
func (s *session) skipIncomplete(id string, reply store.ModelResponse) (events []store.Event) {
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
		events = append(events, skipped(why).event(now, modelCall{toolCall, id, reply.Step, i}))
	}
	if len(events) == 0 {
		reminder := store.UserMessage{Source: store.SourceReminder, Text: "Note: " + why}
		events = append(events, store.Event{ID: job.DerivedID("msg", id), At: now, Body: reminder})
	}
	return events
}
