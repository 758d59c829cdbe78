package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// GenerateInput is what [Agent.Generate] takes.
type GenerateInput struct {
	Step    int    `json:"step"`
	Purpose string `json:"purpose"`
	// Inbox is the newest letter that the model is to read, or 0 if none is new.
	Inbox int64 `json:"inbox,omitempty"`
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
}

// Generate shows the model its new letters, makes one request, and commits the response. If the
// step has a response already, it returns that one.
func (a *Agent) Generate(ctx context.Context, run Run, in GenerateInput) (GenerateResult, error) {
	op := stepOp(run, in.Step)
	if events, err := a.Store.Committed(ctx, run.Session, op); err != nil || len(events) > 0 {
		return generated(events), err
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
	state := api.State{Status: api.StatusRunning, Step: in.Step}
	if in.Inbox > 0 {
		if err := s.readInbox(ctx, in.Inbox, state); err != nil {
			return GenerateResult{}, err
		}
	}
	if !s.owesResponse() {
		events, err := a.Store.Committed(ctx, run.Session, op)
		return generated(events), err
	}
	if !a.Workbench.Lives(s.row.Kernel) {
		a.Workbench.Warm() // Python starts while the model thinks.
	}
	events, err := s.ask(ctx, in, store.Commit{Op: op, State: &state})
	return generated(events), err
}

// stepOp names the commit of a step's response.
func stepOp(run Run, step int) string { return fmt.Sprintf("%s/step/%d", run.ID, step) }

// ask makes one provider request, and records its usage however it ends.
func (s *session) ask(ctx context.Context, in GenerateInput, commit store.Commit) ([]store.Event, error) {
	provider, model, err := job.Resolve(s.Providers, s.row.Model)
	if err != nil {
		return nil, err
	}
	request := Request(s.row.Profile, s.messages)
	request.Model = model
	digest := chain(chain(s.digest, request.Messages[0]), llm.Message{Content: s.row.Model})
	draft := store.Draft{ID: derivedID("req", rand.Text()), Request: store.RequestUsage{
		Purpose:       in.Purpose,
		Step:          in.Step,
		RequestSHA256: hex.EncodeToString(digest[:]),
		MessageCount:  len(request.Messages),
		Route:         store.Route{URL: provider.URL(), Model: model},
	}}
	if err := s.Store.StartDraft(ctx, s.fence(), draft); err != nil {
		return nil, fenced(err)
	}

	relay := s.startRelay(ctx, draft.ID)
	response, err := job.Generate(ctx, provider, request, relay.add)
	relay.stop()
	crashpoint.Pass(crashpoint.Answered, s.run.Session)
	draft.Request.Usage, draft.Request.UsageReported = (*api.Tokens)(response.Usage), response.Usage != nil
	draft.Request.Interrupted = err != nil && ctx.Err() != nil

	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	switch {
	case draft.Request.Interrupted:
		draft.Request.Error = "the request was interrupted"
		return nil, errors.Join(err, s.recordFailure(ctx, draft))
	case err != nil:
		return nil, s.recordRefusal(ctx, draft, err)
	}
	return s.recordResponse(ctx, commit, draft, response)
}

func (s *session) recordRefusal(ctx context.Context, draft store.Draft, err error) error {
	failure := job.NewModelError(err, draft.Request.Step == 1)
	draft.Request.Error, draft.Request.ErrorKind = failure.Error(), string(cmp.Or(failure.Cause.Kind, llm.Transient))
	for _, kind := range s.failures {
		if kind == draft.Request.ErrorKind {
			failure.Count++
		}
	}
	return cmp.Or[error](s.recordFailure(ctx, draft), failure)
}

func (s *session) recordResponse(ctx context.Context, commit store.Commit, draft store.Draft, response llm.Response) ([]store.Event, error) {
	id, now := derivedID("res", s.row.ID, commit.Op), time.Now()
	usage := draft.Request
	usage.ResponseEventID = id
	commit.Events = []store.Event{
		{ID: id, At: now, Body: store.ModelResponse{
			Step:         usage.Step,
			Content:      response.Message.Content,
			Reasoning:    response.Message.Reasoning,
			ToolCalls:    s.uniqueCalls(id, response.Message.ToolCalls),
			FinishReason: response.FinishReason,
			Extra:        response.Message.Extra,
		}},
		{ID: draft.ID, At: now, Body: usage},
	}
	events, err := s.commit(ctx, commit)
	if len(events) > 0 && events[len(events)-1].ID == draft.ID {
		crashpoint.Pass(crashpoint.ResponseRecorded, s.run.Session)
		return events, nil
	}
	// The response lost a race or could not be stored. Its request was made all the same.
	draft.Request.Error = "the response was not used"
	if err := s.recordFailure(ctx, draft); err != nil {
		s.Logger.Warn("could not record a request's usage", "session", s.run.Session, "error", err)
	}
	return events, err
}

// recordFailure records, once, a request that gave no response.
func (s *session) recordFailure(ctx context.Context, draft store.Draft) error {
	event := store.Event{ID: draft.ID, At: time.Now(), Body: draft.Request}
	_, err := s.commit(ctx, store.Commit{Op: draft.ID, Events: []store.Event{event}})
	return err
}

// uniqueCalls gives a new id to each call whose own is missing or taken, as providers refuse those.
func (s *session) uniqueCalls(response string, calls []llm.ToolCall) []store.ToolCall {
	unique := make([]store.ToolCall, len(calls))
	taken := map[string]bool{"": true}
	for i, call := range calls {
		if taken[call.ID] || s.hasCallID(call.ID) {
			call.ID = derivedID("call", response, i)
		}
		taken[call.ID] = true
		unique[i] = store.ToolCall(call)
	}
	return unique
}

func generated(events []store.Event) (result GenerateResult) {
	for _, event := range events {
		switch body := event.Body.(type) {
		case store.ModelResponse:
			result.Response = event.ID
			result.Thoughts = job.Clip(body.Reasoning, job.SmallPreviewBytes)
			result.Notes = job.Clip(body.Content, job.SmallPreviewBytes)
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
