package toolbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// An Outcome is how a call ended.
type Outcome struct {
	// Status is completed, error, or unknown if nobody saw the call end.
	Status store.CallStatus
	// Value is the result as a cell gets it. Text is the result of a [Set]'s tool, or else what a tool said
	// that Value does not hold.
	Value json.RawMessage
	Text  string
	// Error says why the call failed, or why its outcome is unknown.
	Error string
	// Unsent means that the call failed before it could reach its tool, and that a later try may get through.
	Unsent bool
}

// Lost is the outcome of a call that a ledger has as started, and no more.
var Lost = Outcome{Status: store.CallUnknown, Error: "the worker that made the call stopped before it ended"}

// UnknownPrefix starts what [Unknown] returns.
const UnknownPrefix = "Execution outcome UNKNOWN: "

// Unknown tells a model of a call that nobody saw end.
func Unknown(why string) string {
	return UnknownPrefix + why + "\nThe call may or may not have taken effect. Do not repeat it: look first at what it would have changed."
}

// A Ledger is the durable place of one call, which all attempts at it share. The first mark stands, and so
// does the first outcome. The context that its functions get outlasts the caller's.
type Ledger struct {
	// Mark records that an attempt is about to make the call. It returns the attempt whose mark stands.
	Mark   func(ctx context.Context, attempt string) (standing string, _ error)
	Record func(ctx context.Context, outcome Outcome) error
}

// NoLedger is for a caller that no retry follows, or that makes only repeatable calls.
var NoLedger = Ledger{
	Mark:   func(_ context.Context, attempt string) (string, error) { return attempt, nil },
	Record: func(context.Context, Outcome) error { return nil },
}

// Make marks the call as started, makes it, and records its outcome. An attempt that finds another's mark
// records [Lost] instead, unless the call is repeatable. After an error nothing is recorded, and the next
// attempt goes on from what the ledger has.
func (c *Call) Make(ctx context.Context, ledger Ledger) (Outcome, error) {
	free, err := c.mark(ctx, ledger)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Lost
	if free {
		outcome = c.run(ctx)
	}
	if c.Repeatable && outcome.Status != store.CallCompleted && ctx.Err() != nil {
		return Outcome{}, ctx.Err()
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	return outcome, ledger.Record(ctx, outcome)
}

// mark reports whether this attempt may make the call. One that is refused is marked like any other, or
// its error could speak for an attempt that got further.
func (c *Call) mark(ctx context.Context, ledger Ledger) (free bool, _ error) {
	if ctx.Err() != nil || c.ReadOnly {
		return true, ctx.Err()
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	attempt := rand.Text()
	standing, err := ledger.Mark(ctx, attempt)
	return standing == attempt || c.Repeatable, err
}

// unseenError is how a function says that its call may or may not have run, and unsentError that it has not.
type (
	unseenError struct{ error }
	unsentError struct{ error }
)

func (e unsentError) Unwrap() error { return e.error }

func (c *Call) run(ctx context.Context) Outcome {
	result, err := c.send(ctx)
	if err == nil {
		return Outcome{Status: store.CallCompleted, Value: result.value, Text: result.text}
	}
	outcome := Outcome{Status: store.CallError, Error: job.Clip(err.Error(), maxErrorBytes), Unsent: errors.As(err, new(unsentError))}
	if errors.As(err, new(unseenError)) && !c.Repeatable { // A repeatable call that was lost has merely failed.
		outcome.Status = store.CallUnknown
	}
	return outcome
}

func (c *Call) send(ctx context.Context) (result, error) {
	switch {
	case c.Refusal != nil:
		return result{}, c.Refusal
	case c.Approval:
		return result{}, errors.New("the call was not made: it needs a person's approval")
	case ctx.Err() != nil:
		return result{}, unsentError{fmt.Errorf("the call was not sent: %w", context.Cause(ctx))}
	}
	got, err := c.function.run(ctx, c.owner, c.Arguments)
	switch {
	case err != nil || len(got.value) <= maxValueBytes:
		return got, err
	case c.Repeatable:
		return result{}, fmt.Errorf("the result is over the limit of %d MiB as JSON: ask for less", maxValueBytes>>20)
	default:
		return result{}, fmt.Errorf("the call ran, but its result is over the limit of %d MiB as JSON: do not repeat it", maxValueBytes>>20)
	}
}
