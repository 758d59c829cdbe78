package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// This file is what makes a retried cell run at most once. Before a cell is sent, the ledger
// durably names the one kernel that may run it, and that kernel runs an execution id only once.
// So whoever comes later asks that kernel, or finds it gone and says that nobody knows.

// execute sees a call through to its result, from wherever an earlier attempt left it.
func (s *session) execute(ctx context.Context, c call, in RunCellInput) ([]store.Event, error) {
	if s.noProfile != nil {
		return nil, s.noProfile
	}
	code, err := parseCall(c.ToolCall)
	if err != nil {
		return s.record(ctx, c, badCall(err), nil)
	}
	unstarted, startBy := notStarted(), s.startBy()
	execution, err := s.Store.Execution(ctx, s.run.Session, c.executionID())
	if errors.Is(err, store.ErrNotFound) {
		execution = store.Execution{ID: c.executionID()}
		k, notes, failure := s.findKernel(ctx)
		switch {
		case failure == nil:
			execution.Kernel, execution.Notes = k.ID(), slices.Concat(s.notices, notes)
		case errors.As(failure, new(startError)) && ctx.Err() == nil:
			unstarted = failedToStart(failure)
		default:
			return nil, failure
		}
		crashpoint.Pass(crashpoint.KernelReady, s.run.Session)
		startBy = s.startBy()
		execution, err = s.begin(ctx, execution)
		if failure == nil && k.ID() != s.row.Kernel && k.ID() != execution.Kernel {
			s.endStray(ctx, k)
		} else if failure == nil && err == nil && k.ID() != s.row.Kernel {
			k.Label(s.label(s.run.Session))
		}
	}
	if err != nil {
		return nil, fenced(err)
	}
	if execution.Kernel == "" {
		return s.record(ctx, c, unstarted, nil)
	}
	crashpoint.Pass(crashpoint.Begun, s.run.Session)
	cell := kernel.Cell{ID: execution.ID, Code: code, Budget: time.Duration(in.Budget), StartBy: startBy}
	events, err := s.collect(ctx, c, execution, cell.Budget, func(k *kernel.Kernel) (kernel.Outcome, error) {
		h := &host{session: s, running: execution, stepsLeft: in.StepsLeft, budget: in.Budget, mode: inCell}
		return h.serve(ctx, func(answer kernel.CallHandler) (kernel.Outcome, error) { return k.Run(ctx, cell, answer) })
	})
	if err != nil && !errors.As(err, new(*ElsewhereError)) {
		s.expectRetry(ctx, execution)
	}
	return events, err
}

// begin names the kernel in the ledger. A write that has started is seen through, so that the attempt
// knows whether it was made.
func (s *session) begin(ctx context.Context, execution store.Execution) (store.Execution, error) {
	if err := ctx.Err(); err != nil {
		return store.Execution{}, err
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	return s.Store.BeginExecution(ctx, s.fence(), execution)
}

// expectRetry keeps the kernel for the next attempt, which a backlog can delay for minutes. Were it to
// hibernate meanwhile, a cell that it was never sent would be UNKNOWN.
func (s *session) expectRetry(ctx context.Context, execution store.Execution) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	if err := s.bench.Expect(ctx, execution.Kernel, execution.ID); err != nil {
		s.Logger.Warn("a kernel was not told to wait for its cell", "session", s.run.Session, "error", err)
	}
}

// stop gives a call its result without starting it: a running cell is interrupted, and one that
// was never sent never will be.
func (s *session) stop(ctx context.Context, c call) ([]store.Event, error) {
	execution, err := s.Store.BeginExecution(ctx, s.fence(), store.Execution{ID: c.executionID()})
	if err != nil {
		return nil, fenced(err)
	}
	if execution.Kernel == "" {
		return s.record(ctx, c, notStarted(), nil)
	}
	return s.collect(ctx, c, execution, 0, func(k *kernel.Kernel) (kernel.Outcome, error) {
		h := &host{session: s, running: execution, mode: inStop}
		return h.serve(ctx, func(answer kernel.CallHandler) (kernel.Outcome, error) {
			return k.Interrupt(ctx, execution.ID, answer)
		})
	})
}

// collect gets an execution's outcome from its kernel, records it, and lets the kernel forget it.
func (s *session) collect(ctx context.Context, c call, execution store.Execution, budget time.Duration,
	await func(*kernel.Kernel) (kernel.Outcome, error),
) ([]store.Event, error) {
	if err := s.reach(ctx, execution.Kernel); err != nil {
		return nil, err
	}
	outcome := kernel.Outcome{Status: kernel.Unknown, Why: "the kernel was gone before its outcome was recorded"}
	k, err := s.bench.Attach(ctx, execution.Kernel)
	if err == nil {
		outcome, err = await(k)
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
	// recording returns the result that closed it.
	latest, err := s.Store.Execution(ctx, s.run.Session, execution.ID)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	outcome.Notes = slices.Concat(outcome.Notes, unshown, execution.Notes)
	seen := observe(outcome, budget)
	seen.pictures = pictures
	if outcome.Status != kernel.NotStarted {
		seen.kernel = execution.Kernel
	}
	events, err := s.record(ctx, c, seen, latest.Calls)
	crashpoint.Pass(crashpoint.ResultRecorded, s.run.Session)
	switch {
	case err != nil || k == nil:
	case ran(events).Status == store.ResultUnknown: // Perhaps another host said so, while this one was paused.
		s.endStray(ctx, k)
	default:
		_ = k.Ack(ctx, execution.ID) // Unheard, it only keeps an idle kernel a while longer.
	}
	return events, err
}
