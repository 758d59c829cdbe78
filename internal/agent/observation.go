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
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// observation is what the model is told of one tool call.
type observation struct {
	status store.ResultStatus
	// ran is nil unless the cell is known to have run.
	ran      *time.Duration
	body     string
	pictures []llm.Attachment
	wait     *kernel.Wait
	// finished means that the cell ended in runtime.finish, and output is what the host accepted there.
	finished bool
	output   json.RawMessage
	// kernel is set if the cell reached one.
	kernel string
	// halt, if set, is why the response's later calls are skipped.
	halt string
}

// parseCall returns a call's code, or says what is wrong with the call.
func parseCall(c store.ToolCall) (string, error) {
	const form = `write them as {"code": "…"}`
	if c.Name != pythonTool.Name {
		return "", fmt.Errorf("unknown tool %.60q: the only tool is python", c.Name)
	}
	var arguments any
	if err := json.Unmarshal([]byte(c.Arguments), &arguments); err != nil {
		return "", fmt.Errorf("the arguments are not valid JSON (%w): %s", err, form)
	}
	object, ok := arguments.(map[string]any)
	if !ok {
		return "", errors.New("the arguments are not a JSON object: " + form)
	}
	code, ok := object["code"].(string)
	if !ok {
		return "", errors.New("the arguments lack a string `code`: " + form)
	}
	return code, nil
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

// observe words a kernel's outcome. The budget is 0 where the caller does not know it.
func observe(outcome kernel.Outcome, budget time.Duration) observation {
	seen := observation{ran: &outcome.Ran}
	output := strings.TrimSuffix(outcome.Output, "\n")
	var last string
	switch outcome.Status {
	case kernel.Completed:
		seen.status, output = store.ResultCompleted, cmp.Or(output, "(executed with no output)")
	case kernel.Raised:
		seen.status, last = store.ResultError, "Error: "+strings.TrimSuffix(outcome.Error, "\n")
	case kernel.OverBudget:
		seen.status, last = store.ResultError, "Error: the cell outran its budget and was stopped"
		if budget > 0 {
			last = fmt.Sprintf("Error: the cell outran its budget of %s and was stopped", budget)
		}
	case kernel.Yielded:
		seen.status, last = store.ResultYielded, "Yielded: "+outcome.Wait.Reason
		seen.wait, seen.halt = outcome.Wait, "an earlier cell in this response called runtime.wait"
	case kernel.Finished:
		seen.status, seen.finished, last = store.ResultCompleted, true, "Finished: the turn has its result."
		seen.halt = "an earlier cell in this response called runtime.finish"
	case kernel.Interrupted:
		seen.status, last = store.ResultInterrupted, "Interrupted: the cell was stopped before its end. What it had done stays done."
		seen.halt = haltInterrupted
	case kernel.NotStarted:
		if seen = notStarted(); outcome.Why != "" {
			seen = failedToStart(errors.New(outcome.Why))
		}
		output = seen.body
	default:
		seen = observation{status: store.ResultUnknown, halt: "the outcome of an earlier cell in this response is unknown"}
		output = "Execution outcome UNKNOWN: " + outcome.Why
		last = "Nobody saw the cell end: it may or may not have run, so do not repeat it. Because of that, its speech is held. " +
			"Before you go on, inspect first: call `await runtime.inspect()`, and check what the cell would have changed."
	}
	seen.body = strings.Trim(output+"\n"+last, "\n")
	for _, note := range outcome.Notes {
		seen.body += "\nNote: " + note
	}
	return seen
}

// add takes in what the ledger knows of the cell.
func (o *observation) add(e effects) {
	for _, note := range e.notes {
		o.body += "\nNote: " + note
	}
	o.pictures = slices.Concat(e.pictures, o.pictures)
	if o.finished {
		o.output = e.output
	}
}

func (o observation) waitFrom(now time.Time) *store.Wait {
	if o.wait == nil {
		return nil
	}
	wait := &store.Wait{Reason: o.wait.Reason, Every: api.Duration(o.wait.Every)}
	if o.wait.For != nil {
		wait.Until = now.Add(*o.wait.For).UTC()
	}
	return wait
}

func (o observation) event(now time.Time, c call) store.Event {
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
	}}
}
