package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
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
	// Timed means that the call counts against a step_timeout, and so is no place for a snapshot.
	Timed bool `json:"timed,omitempty"`
	// Options are the turn's own.
	Options *api.ModelOptions `json:"options,omitempty"`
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
	// Host is where its cells are best sent, if there is more than one.
	Host string `json:"host,omitempty"`
	// Reopen means that opening the session would now give the turn other settings.
	Reopen bool `json:"reopen,omitempty"`
	// Exhausted says which budget is spent, if one kept the model from being asked.
	Exhausted string `json:"exhausted,omitempty"`
	// Unread is the inbox's newest unread message, if the step had its response already. A restored store
	// can be ahead of the history, and that response is then older than the messages that it was to read.
	Unread int64 `json:"unread,omitempty"`
}

// Generate shows the model its new messages, makes one request, and commits the response. If the
// step has a response already, it returns that one.
func (a *Agent) Generate(ctx context.Context, run Run, in GenerateInput) (GenerateResult, error) {
	a.saves.await(ctx, run.Session)
	op := stepOp(run, in.Step)
	if events, err := a.Store.Committed(ctx, run.Session, op); err != nil {
		return GenerateResult{}, err
	} else if len(events) > 0 {
		result := generated(events)
		result.Unread, err = a.Store.Deliver(ctx, run.Session, nil)
		return result, err
	}
	s, err := a.load(ctx, run)
	if err != nil {
		return GenerateResult{}, err
	}
	if s.row.Step > in.Step {
		return GenerateResult{}, ErrSuperseded
	}
	if s.row.Step == in.Step && len(s.open) > 0 {
		// Another attempt has just committed this step, and its cells are not ours to close.
		return GenerateResult{}, store.ErrConflict
	}
	if err := s.tidy(ctx); err != nil {
		return GenerateResult{}, err
	}
	if !in.Timed {
		s.catchUp(ctx)
	}
	events, err := s.step(ctx, in)
	if spent, ok := errors.AsType[*budget.SpentError](err); ok {
		return GenerateResult{Exhausted: spent.Error()}, nil
	}
	result := generated(events)
	result.Host, result.Reopen = s.likelyHost(), s.outdated
	return result, err
}

// step returns the events of the step's response, or none if the model has nothing to answer.
func (s *session) step(ctx context.Context, in GenerateInput) ([]store.Event, error) {
	if s.noProfile != nil {
		return nil, s.noProfile
	}
	// Messages stay in the inbox of a session that cannot answer them, where schedules add no more.
	if _, err := s.permit(ctx); err != nil {
		return nil, err
	}
	state := api.State{Status: api.StatusRunning, Step: in.Step}
	if in.Inbox > 0 {
		if err := s.readInbox(ctx, in.Inbox, state); err != nil {
			return nil, err
		}
	}
	commit := store.Commit{Op: stepOp(s.run, in.Step), State: &state}
	if !s.owesResponse() {
		return s.Store.Committed(ctx, s.run.Session, commit.Op)
	}
	if host := s.likelyHost(); (host == "" || host == s.Member.Host) && !s.bench.Lives(s.row.Kernel) {
		s.bench.Warm() // Python starts while the model thinks.
	}
	if err := s.brief(ctx); err != nil {
		return nil, err
	}
	options := cmp.Or(in.Options, new(api.ModelOptions)).Over(s.profile.Options)
	return (&stepRequest{session: s, in: in, options: job.Options(options), commit: commit}).fit(ctx)
}

// stepOp names the commit of a step's response.
func stepOp(run Run, step int) string { return fmt.Sprintf("%s/step/%d", run.ID, step) }

func generated(events []store.Event) (result GenerateResult) {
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
