// Package job holds what an agent's turn, a chain and a ReAct loop have in common: how they find
// and ask a model, the errors that say whether a retry can help, and how much of a text
// goes into a workflow's history. It may not import Temporal.
package job

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// ErrStop is the cancellation cause of work that its workflow no longer wants. For any other cause,
// such as a worker's shutdown, another attempt will follow.
var ErrStop = errors.New("the step was interrupted")

// InputError is a value in a workflow's input that this worker cannot use.
type InputError struct{ Key, Problem string }

func (e *InputError) Error() string { return e.Key + ": " + e.Problem }

// SupersededError means that the work has gone on, or ended, without the caller.
type SupersededError string

func (e SupersededError) Error() string { return string(e) }

// CountFailure adds one to the count of a kind of failure, and returns that count.
func CountFailure(counts *map[string]int, kind string) int {
	if *counts == nil {
		*counts = map[string]int{}
	}
	(*counts)[kind]++
	return (*counts)[kind]
}

// dependencyAttempts is how often something that the user plugged in may fail.
const dependencyAttempts = 5

// DependencyError is a failure of something that the user plugged in, such as an MCP server. It is
// worth a few more attempts, and no more.
type DependencyError struct {
	Cause error
	// Count is how many attempts have failed in this way, this one included. It is 0 if the caller has not counted,
	// and every attempt so far is then taken to have.
	Count int
}

// Final reports whether it is time to give up.
func (e *DependencyError) Final() bool { return e.Count >= dependencyAttempts }

func (e *DependencyError) Error() string { return Clip(e.Cause.Error(), PreviewBytes) }

func (e *DependencyError) Unwrap() error { return e.Cause }

// Uncancelled returns a context for recording what has happened, which must be done even if ctx
// has ended.
func Uncancelled(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
}

// Poll calls pass at once, and again each time that interval has gone by since it returned, until ctx ends.
// A failure is logged under the message warning, unless it repeats the last one logged.
func Poll(ctx context.Context, interval time.Duration, logger *slog.Logger, warning string, pass func(context.Context) error) {
	var warned string
	for {
		if err := pass(ctx); err != nil && ctx.Err() == nil && err.Error() != warned {
			warned = err.Error()
			logger.Warn(warning, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
