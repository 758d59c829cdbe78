package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// A cell runs at most once, however often its activity is retried. Before the cell is sent, the ledger
// durably names the one kernel that may run it, and that kernel runs an execution id only once.
// So a later attempt asks that kernel, or finds it gone and records that the outcome is unknown.

// maxCalls bounds the cells of one response, and so the history that one step can add.
const maxCalls = 32

// RunCellInput is what [Agent.RunCell] takes.
type RunCellInput struct {
	// Code is a preview, for people who read the history. The cell comes from the transcript.
	Code string `json:"code"`
	// Response and Index name the call: the response's event id, and the call's position in it.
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

// RunCell runs one of the model's calls, at most once, and commits its result. If the call has a result
// already, it returns that one. Cancelling ctx with the cause [job.ErrStop] stops the cell.
func (a *Agent) RunCell(ctx context.Context, run Run, in RunCellInput) (RunCellResult, error) {
	id := executionID(in.Response, in.Index)
	s, err := a.load(ctx, run)
	var events []store.Event
	if err == nil && len(s.open) > 0 && s.open[0].executionID() == id {
		events, err = s.executeOrStop(ctx, s.open[0], in)
	} else {
		events, err = s.earlierResult(ctx, id, err)
	}
	if err == nil && s.last.ID == id && !stopped(ctx) {
		err = s.saveAfterCell(ctx, s.BackgroundSaves && !in.Timed)
	}
	return cellResult(events), err
}

// stopped reports whether the workflow has cancelled the activity.
func stopped(ctx context.Context) bool { return errors.Is(context.Cause(ctx), job.ErrStop) }

// cellResult sums up the events of a cell's commit for the workflow.
func cellResult(events []store.Event) (result RunCellResult) {
	var said speechLog
	for _, event := range events {
		switch body := event.Body.(type) {
		case store.Speech:
			result.Spoke = true
			if body.Status == store.SpeechConfirmed {
				said.add(body.Text, job.SmallPreviewBytes)
			}
		case store.HostCall:
			if body.Status == store.CallStarted {
				result.Spawned = true
			}
		case store.ToolResult:
			if result.Status != "" {
				result.Skipped++
				continue
			}
			result.Status = body.Status
			result.Observation = job.Clip(body.Content, job.PreviewBytes)
			result.Finished = body.Output != ""
			if body.Wait != nil {
				result.Sleep = &Sleep{body.ExecutionID, *body.Wait}
			}
		}
	}
	result.Said = said.texts()
	return result
}

// earlierResult returns the result of a call that is no longer open. It needs no ownership, so the error
// from loading the session counts only if there is no result.
func (s *session) earlierResult(ctx context.Context, id string, loadErr error) ([]store.Event, error) {
	events, err := s.Store.Committed(ctx, s.run.Session, id)
	if err != nil || len(events) == 0 {
		return nil, cmp.Or(err, loadErr, ErrSuperseded)
	}
	if s.last.ID == id { // The attempt that recorded it may have died before it told the kernel.
		if k, err := s.bench.Attach(ctx, s.last.Kernel); err == nil {
			_ = k.Ack(ctx, id)
		}
	}
	return events, nil
}

// executeOrStop gives a call its result even if the workflow cancels it midway, and traces it.
func (s *session) executeOrStop(ctx context.Context, c modelCall, in RunCellInput) ([]store.Event, error) {
	ctx, span := telemetry.StartCell(ctx, telemetry.Call{ID: c.ID, Name: c.Name, Arguments: c.Arguments})
	events, err := s.execute(ctx, c, in)
	if err != nil && stopped(ctx) {
		stopping, cancel := job.Uncancelled(ctx)
		defer cancel()
		events, err = s.stop(stopping, c)
	}
	if !errors.As(err, new(*ElsewhereError)) { // Otherwise the host that runs the cell reports the span.
		result := cellResult(events)
		span.End(ctx, string(result.Status), result.Observation)
	}
	return events, err
}

// execute takes a call to its result, from wherever an earlier attempt left it.
func (s *session) execute(ctx context.Context, c modelCall, in RunCellInput) ([]store.Event, error) {
	if s.profileErr != nil {
		return nil, s.profileErr
	}
	code, err := parseCall(c.ToolCall)
	if err != nil {
		return s.commitResult(ctx, c, badCall(err), nil)
	}
	cell := kernel.Cell{ID: c.executionID(), Code: code, Budget: time.Duration(in.Budget), StartBy: s.startBy(), InstallAdvice: s.profile.Install.Advice()}
	unstarted := notStarted()
	execution, err := s.Store.Execution(ctx, s.run.Session, cell.ID)
	if errors.Is(err, store.ErrNotFound) {
		k, notes, failure := s.findKernel(ctx)
		if cannotStart(ctx, failure) {
			unstarted = failedToStart(failure)
		} else if failure != nil {
			return nil, failure
		}
		crashpoint.Pass(crashpoint.KernelReady, s.run.Session)
		cell.StartBy = s.startBy()
		execution, err = s.begin(ctx, cell.ID, k, notes)
	}
	if err != nil {
		return nil, fenced(err)
	}
	if execution.Kernel == "" {
		return s.commitResult(ctx, c, unstarted, nil)
	}
	crashpoint.Pass(crashpoint.Begun, s.run.Session)

	handler := &callHandler{session: s, running: execution, mode: inCell, stepsLeft: in.StepsLeft, timeLimit: in.Budget}
	events, err := s.collect(ctx, c, handler, func(k *kernel.Kernel) (kernel.Outcome, error) {
		return k.Run(ctx, cell, handler.answer)
	})
	if err != nil && !errors.As(err, new(*ElsewhereError)) {
		s.expectRetry(ctx, execution)
	}
	return events, err
}

// begin names in the ledger the kernel that may run a cell, or none if k is nil. That makes the kernel the
// session's, so the notes of its restore go into the same write. It returns the record that stands.
func (s *session) begin(ctx context.Context, id string, k *kernel.Kernel, notes []string) (standing store.Execution, _ error) {
	execution := store.Execution{ID: id}
	if k != nil {
		execution.Kernel = k.ID()
		execution.Notes = slices.Concat(s.notices, notes)
	}
	err := ctx.Err()
	if err == nil { // Once it has started, the write is not cancelled, so that the attempt knows whether it was made.
		writing, cancel := job.Uncancelled(ctx)
		defer cancel()
		standing, err = s.Store.BeginExecution(writing, s.fence(), execution)
	}
	switch {
	case k == nil || k.ID() == s.row.Kernel:
	case k.ID() != standing.Kernel:
		s.killUnused(ctx, s.run.Session, k)
	case err == nil:
		k.Label(s.kernelLabel(s.run.Session))
	}
	return standing, err
}

// expectRetry keeps the kernel for the next attempt, which a backlog can delay for minutes. If it
// hibernated meanwhile, a cell that it was never sent would be UNKNOWN.
func (s *session) expectRetry(ctx context.Context, execution store.Execution) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	if err := s.bench.Expect(ctx, execution.Kernel, execution.ID); err != nil {
		s.Logger.Warn("a kernel was not told to wait for its cell", "session", s.run.Session, "error", err)
	}
}

// stop gives a call its result without starting it: a running cell is interrupted, and one that
// was never sent never will be.
func (s *session) stop(ctx context.Context, c modelCall) ([]store.Event, error) {
	execution, err := s.Store.BeginExecution(ctx, s.fence(), store.Execution{ID: c.executionID()})
	if err != nil {
		return nil, fenced(err)
	}
	if execution.Kernel == "" {
		return s.commitResult(ctx, c, notStarted(), nil)
	}
	handler := &callHandler{session: s, running: execution, mode: inStop}
	return s.collect(ctx, c, handler, func(k *kernel.Kernel) (kernel.Outcome, error) {
		return k.Interrupt(ctx, execution.ID, handler.answer)
	})
}

// collect awaits the outcome of the handler's execution in its kernel, commits the result, and lets the kernel
// forget the outcome.
func (s *session) collect(ctx context.Context, c modelCall, handler *callHandler, await func(*kernel.Kernel) (kernel.Outcome, error)) ([]store.Event, error) {
	execution := handler.running
	if _, err := s.checkHost(ctx, execution.Kernel); err != nil {
		return nil, err
	}
	outcome := kernel.Outcome{Status: kernel.Unknown, Why: "the kernel was gone before its outcome was recorded"}
	k, err := s.bench.Attach(ctx, execution.Kernel)
	if err == nil {
		outcome, err = await(k)
		err = cmp.Or(err, handler.awaitAbandoned(ctx))
	} else if errors.Is(err, kernel.ErrGone) {
		err = nil
	}
	if err != nil {
		return nil, err
	}

	crashpoint.Pass(crashpoint.CellEnded, s.run.Session)
	pictures, unshown, err := s.takePictures(ctx, k, outcome.Pictures)
	if err != nil {
		return nil, err
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	// Read the ledger again for the cell's calls. If the execution has been closed meanwhile,
	// the commit returns the result that closed it.
	latest, err := s.Store.Execution(ctx, s.run.Session, execution.ID)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	outcome.Notes = slices.Concat(outcome.Notes, unshown, execution.Notes)
	seen := observe(outcome, time.Duration(handler.timeLimit))
	seen.pictures = pictures
	if outcome.Status != kernel.NotStarted {
		seen.kernel = execution.Kernel
	}
	s.observeJobs(&seen, outcome)
	if handler.stepsLeft == lastSteps && seen.halt == "" && len(s.open) == 1 {
		seen.addNotes([]string{lastStepsNote})
	}
	events, err := s.commitResult(ctx, c, seen, latest.Calls)
	crashpoint.Pass(crashpoint.ResultRecorded, s.run.Session)
	switch {
	case err != nil || k == nil:
	case cellResult(events).Status == store.ResultUnknown: // Another host may have said so while this one was paused.
		s.killUnused(ctx, s.run.Session, k)
	default:
		_ = k.Ack(ctx, execution.ID) // If this is lost, an idle kernel only stays a while longer.
	}
	return events, err
}

// takePictures stores what a cell showed. The notes tell the model of each that cannot be shown.
func (s *session) takePictures(ctx context.Context, k *kernel.Kernel, pictures []kernel.Picture) (shown []llm.Attachment, notes []string, _ error) {
	for _, picture := range pictures {
		data, err := k.ReadPicture(picture, attachment.MaxFileBytes+1)
		var prepared llm.Attachment
		if err == nil {
			prepared, err = attachment.Prepare(picture.Name, data)
		}
		if err != nil {
			notes = append(notes, notShown(picture.Name, err))
			continue
		}
		ctx, cancel := job.Uncancelled(ctx)
		kept, err := attachment.Put(ctx, s.Store, s.run.Session, prepared)
		cancel()
		if err != nil {
			return nil, nil, err
		}
		shown = append(shown, kept...)
	}
	return shown, notes, nil
}

// commitResult commits a call's result, the speech, calls and follow-ups of its execution, and the results of the
// later calls if it halts them. The first result recorded for a call stands.
func (s *session) commitResult(ctx context.Context, c modelCall, seen observation, calls []store.Call) ([]store.Event, error) {
	now := s.Now()
	effects := s.effectsOf(now, c.executionID(), calls, seen.status)
	seen.addEffects(effects)
	commit := store.Commit{Op: c.executionID(), CloseExecution: c.executionID(), FollowUps: effects.followUps}
	commit.Events = slices.Clip(effects.events)
	if seen.jobs != nil {
		commit.Events = append(commit.Events, store.Event{ID: job.DerivedID("job", c.executionID()), At: now, Body: *seen.jobs})
	}
	commit.Events = append(commit.Events, seen.event(now, c))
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
