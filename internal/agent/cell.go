package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/store"
)

// maxCalls bounds the cells of one response, and so the history that one step can add.
const maxCalls = 32

// RunCellInput is what [Agent.RunCell] takes.
type RunCellInput struct {
	// Code is a preview, for people who read the history. The cell comes from the transcript.
	Code      string       `json:"code"`
	Response  string       `json:"response_event_id"`
	Index     int          `json:"index"`
	Budget    api.Duration `json:"budget"`
	StepsLeft int          `json:"steps_left"`
	// Timed means that the next step has a step_timeout, which a wait for this cell's snapshot would use up.
	Timed bool `json:"timed,omitempty"`
}

// RunCellResult is what [Agent.RunCell] returns. Its texts are previews.
type RunCellResult struct {
	Status      store.ResultStatus `json:"status"`
	Observation string             `json:"observation"`
	Said        []string           `json:"said,omitempty"`
	// Spoke means that the cell called local.send, whatever the review said.
	Spoke bool   `json:"spoke,omitempty"`
	Sleep *Sleep `json:"sleep,omitempty"`
	// Spawned means that the cell has asked for children.
	Spawned bool `json:"spawned,omitempty"`
	// Finished means that it called runtime.finish.
	Finished bool `json:"finished,omitempty"`
	// Skipped counts the later calls of the response, if this one kept them from running.
	Skipped int `json:"skipped,omitempty"`
}

// RunCell runs one tool call, at most once, and commits its result. If the call has a result
// already, it returns that one. Cancelling ctx with the cause [job.ErrStop] stops the cell.
func (a *Agent) RunCell(ctx context.Context, run Run, in RunCellInput) (RunCellResult, error) {
	id := executionID(in.Response, in.Index)
	s, err := a.load(ctx, run)
	var events []store.Event
	if err == nil && len(s.open) > 0 && s.open[0].executionID() == id {
		c := s.open[0]
		ctx, execution := telemetry.StartCell(ctx, telemetry.Call{ID: c.ID, Name: c.Name, Arguments: c.Arguments})
		events, err = s.executeOrStop(ctx, c, in)
		if !errors.As(err, new(*ElsewhereError)) { // The host that runs it has the span.
			result := ran(events)
			execution.End(ctx, string(result.Status), result.Observation)
		}
	} else {
		events, err = s.recorded(ctx, id, err)
	}
	if err == nil && s.last.ID == id && !stopped(ctx) {
		err = s.saveAfterCell(ctx, s.BackgroundSaves && !in.Timed)
	}
	return ran(events), err
}

// recorded returns the result of a call that is no longer open. It needs no ownership, so the error
// from loading the session counts only if there is no result.
func (s *session) recorded(ctx context.Context, id string, loadErr error) ([]store.Event, error) {
	events, err := s.Store.Committed(ctx, s.run.Session, id)
	if err != nil || len(events) == 0 {
		return nil, cmp.Or(err, loadErr, ErrSuperseded)
	}
	if s.last.ID == id { // The attempt that recorded it may have died before it told the kernel.
		if kernel, err := s.bench.Attach(ctx, s.last.Kernel); err == nil {
			_ = kernel.Ack(ctx, id)
		}
	}
	return events, nil
}

func (s *session) executeOrStop(ctx context.Context, c call, in RunCellInput) ([]store.Event, error) {
	events, err := s.execute(ctx, c, in)
	if err == nil || !stopped(ctx) {
		return events, err
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	return s.stop(ctx, c)
}

func stopped(ctx context.Context) bool { return errors.Is(context.Cause(ctx), job.ErrStop) }

// record commits a call's result, the speech, calls and follow-ups of its execution, and the results of the
// later calls if it halts them. The first result recorded for a call stands.
func (s *session) record(ctx context.Context, c call, seen observation, calls []store.Call) ([]store.Event, error) {
	now := s.Now()
	effects := s.effectsOf(now, c.executionID(), calls, seen.status)
	seen.add(effects)
	commit := store.Commit{Op: c.executionID(), CloseExecution: c.executionID(), FollowUps: effects.followUps}
	commit.Events = append(slices.Clip(effects.events), seen.event(now, c))
	if c.index+1 == maxCalls && seen.halt == "" {
		seen.halt = fmt.Sprintf("a response may make at most %d calls", maxCalls)
	}
	if seen.halt != "" {
		for _, later := range s.open[1:] {
			commit.Events = append(commit.Events, skipped(seen.halt).event(now, later))
		}
	}
	return s.commit(ctx, commit)
}

func ran(events []store.Event) (result RunCellResult) {
	var said speechLog
	for _, event := range events {
		switch body := event.Body.(type) {
		case store.Speech:
			result.Spoke = true
			if body.Status == store.SpeechConfirmed {
				said.add(body.Text, job.SmallPreviewBytes)
			}
		case store.HostCall:
			result.Spawned = result.Spawned || body.Status == store.CallStarted
		case store.ToolResult:
			if result.Status != "" {
				result.Skipped++
				continue
			}
			result.Status, result.Observation = body.Status, job.Clip(body.Content, job.PreviewBytes)
			if result.Finished = body.Output != ""; body.Wait != nil {
				result.Sleep = &Sleep{body.ExecutionID, *body.Wait}
			}
		}
	}
	result.Said = said.texts()
	return result
}
