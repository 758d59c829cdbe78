package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// observation is what the model is told of one of its calls.
type observation struct {
	status store.ResultStatus
	// ran is how long the cell took. It is nil unless the cell is known to have run.
	ran      *time.Duration
	body     string
	pictures []llm.Attachment
	wait     *kernel.Wait
	// connections are for the transcript. The model has a note on those that were refused.
	connections []store.Connection
	// finished means that the cell ended in runtime.finish, and output is the value that the worker accepted there.
	finished bool
	output   json.RawMessage
	// jobs is set if the cell has changed them. watchJobs means that a wait would have some to watch.
	jobs      *store.Jobs
	watchJobs bool
	// kernel is set if the cell reached one.
	kernel string
	// halt, if set, is why the response's later calls are skipped.
	halt string
}

func badCall(problem error) observation {
	return observation{status: store.ResultError, body: "Error: " + problem.Error(), halt: "an earlier call in this response was not valid"}
}

func failedToStart(why error) observation {
	return observation{
		status: store.ResultError,
		body:   "Execution failed: " + job.Clip(why.Error(), job.PreviewBytes),
		halt:   "an earlier cell in this response could not start",
	}
}

const haltInterrupted = "the step was interrupted"

func notStarted() observation {
	return observation{status: store.ResultInterrupted, body: "Interrupted: the cell did not run.", halt: haltInterrupted}
}

func skipped(why string) observation {
	return observation{status: store.ResultSkipped, body: "Skipped: " + why}
}

// observe puts a kernel's outcome into words. The budget is 0 if the caller does not know it.
func observe(outcome kernel.Outcome, budget time.Duration) observation {
	seen := observation{ran: &outcome.Ran}
	output := strings.TrimSuffix(outcome.Output, "\n")
	var ending string
	switch outcome.Status {
	case kernel.Completed:
		seen.status = store.ResultCompleted
		output = cmp.Or(output, "(executed with no output)")
	case kernel.Raised:
		seen.status = store.ResultError
		ending = "Error: " + strings.TrimSuffix(outcome.Error, "\n")
	case kernel.OverBudget:
		seen.status = store.ResultError
		ending = "Error: the cell outran its budget and was stopped"
		if budget > 0 {
			ending = fmt.Sprintf("Error: the cell outran its budget of %s and was stopped", budget)
		}
	case kernel.Yielded:
		seen.status = store.ResultYielded
		seen.wait = outcome.Wait
		seen.halt = "an earlier cell in this response called runtime.wait"
		ending = "Yielded: " + outcome.Wait.Reason
	case kernel.Finished:
		seen.status = store.ResultCompleted
		seen.finished = true
		seen.halt = "an earlier cell in this response called runtime.finish"
		ending = "Finished: the turn has its result."
	case kernel.Interrupted:
		seen.status = store.ResultInterrupted
		seen.halt = haltInterrupted
		ending = "Interrupted: the cell was stopped before its end. What it had done stays done."
	case kernel.NotStarted:
		seen = notStarted()
		if outcome.Why != "" {
			seen = failedToStart(errors.New(outcome.Why))
		}
		output = seen.body
	default:
		seen = observation{status: store.ResultUnknown, halt: "the outcome of an earlier cell in this response is unknown"}
		output = toolbox.UnknownPrefix + outcome.Why
		ending = "Nobody saw the cell end: it may or may not have run, so do not repeat it. Because of that, its speech is held. " +
			"Before you go on, inspect first: call `await runtime.inspect()`, and check what the cell would have changed."
	}
	seen.body = strings.Trim(output+"\n"+ending, "\n")
	seen.addNotes(outcome.Notes)
	for _, c := range outcome.Connections {
		seen.connections = append(seen.connections, store.Connection(c))
	}
	return seen
}

func (o *observation) addNotes(notes []string) {
	for _, note := range notes {
		o.body += "\nNote: " + note
	}
}

// addEffects adds what the ledger knows of the cell.
func (o *observation) addEffects(e effects) {
	o.addNotes(e.notes)
	o.pictures = slices.Concat(e.pictures, o.pictures)
	if o.finished {
		o.output = e.output
	}
}

// event returns the observation as the result of a call.
func (o observation) event(now time.Time, c modelCall) store.Event {
	facts := instant(now)
	if o.ran != nil {
		facts += " · ran " + elapsed(*o.ran)
	}
	return store.Event{ID: job.DerivedID("out", c.executionID()), At: now, Body: store.ToolResult{
		CallID:          c.ID,
		ResponseEventID: c.response,
		ExecutionID:     c.executionID(),
		Content:         "[" + facts + "]\n" + o.body,
		Status:          o.status,
		Attachments:     o.pictures,
		Kernel:          o.kernel,
		Wait:            o.waitFrom(now),
		Output:          store.JSON(o.output),
		Connections:     o.connections,
	}}
}

func (o observation) waitFrom(now time.Time) *store.Wait {
	if o.wait == nil {
		return nil
	}
	wait := &store.Wait{Reason: o.wait.Reason, Every: api.Duration(o.wait.Every), HasJobs: o.watchJobs, ForJobs: o.wait.ForJobs}
	if o.wait.For != nil {
		wait.Until = now.Add(*o.wait.For).UTC()
	}
	return wait
}
