package workflows

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/llm"
)

// agentTurn is one turn of a session, from a prompt until the model has nothing more to do. Only
// a run that continues an earlier one has the second argument.
func agentTurn(ctx workflow.Context, input, carried converter.RawValue) (api.TurnResult, error) {
	t, err := newTurn(ctx, input, carried)
	if err != nil {
		return t.refuse(err)
	}
	var last action
	for {
		action, status := next(t.state(ctx, last, err))
		switch action {
		case open:
			err = t.open()
		case readWakes:
			t.readWakes()
		case step:
			err = t.reopenIfRecoverable(ctx, t.step(ctx))
		case sleep:
			err = t.reopenIfRecoverable(ctx, t.sleep(ctx))
		case startChildren, prepareWait:
			err = t.checkChildren(action)
		case remind:
			t.remind()
		case continueAsNew:
			return api.TurnResult{}, workflow.NewContinueAsNewError(ctx, api.WorkflowAgentTurn, t.input, t.progress)
		case end:
			result := t.settle(status, err)
			t.collectWakes() // Nothing may block between this and the return, or a wake could be lost.
			if !t.resumes(status) {
				return t.close(result, err)
			}
			err = nil
		}
		last = action
	}
}

// step asks the model once, and runs the cells that it wrote.
func (t *turn) step(ctx workflow.Context) error {
	response, err := t.generate(ctx)
	if err != nil {
		return err
	}
	if response.Ending != "" {
		return t.skipReply(response)
	}
	t.Cuts = 0
	t.ResultPending = len(response.Cells) > 0
	t.Prose = cmp.Or(strings.TrimSpace(response.Notes), t.Prose)

	for index := range response.Cells {
		if t.interrupted || ctx.Err() != nil {
			return ctx.Err() // The next activity gives the remaining cells their results.
		}
		cell, err := t.runCell(ctx, response, index)
		if err != nil {
			return err
		}
		t.noteCell(cell)
		if cell.Sleep != nil || cell.Skipped > 0 {
			break
		}
	}
	return nil
}

// generate shows the model its unread messages, and gets its response.
func (t *turn) generate(ctx workflow.Context) (agent.GenerateResult, error) {
	interrupted := t.interrupted
	t.beginStep()
	if t.timed() && t.session.Packages {
		if err := t.install(ctx); err != nil {
			return agent.GenerateResult{}, err
		}
	}
	in := agent.GenerateInput{
		Step:    t.Steps,
		Purpose: cmp.Or(t.input.Purpose, defaults.Purpose),
		Inbox:   t.shown,
		Timed:   t.timed(),
		Options: t.input.Options,

		Interrupted: interrupted,
		MaxSteps:    t.maxSteps(),
		CellBudget:  t.cellBudget(),
	}

	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	var deadline workflow.Future
	if t.timed() {
		deadline = newTimer(ctx, time.Duration(t.input.StepTimeout), stepSummary(t.Steps, "step_timeout"))
	}
	call := workflow.ExecuteActivity(withActivity(ctx, stepSummary(t.Steps, "ask the model"), 0), agentActivities.Generate, in)
	var response agent.GenerateResult
	if err := t.await(call, deadline, cancel, &response); err != nil {
		return response, err
	}

	t.host = response.Host
	if response.Exhausted != "" {
		t.undoStep()
		return response, &stopError{api.StatusExhausted, response.Exhausted}
	}
	// A signal that came during the request can have announced the very messages that the step has read.
	if t.woken() && t.unread <= t.shown && workflow.GetVersion(t.disconnected, "read-letters", workflow.DefaultVersion, 1) == 1 {
		t.unread = 0
	}
	t.unread = max(t.unread, response.Unread)
	if response.Reopen {
		t.opened = false
	}
	return response, nil
}

// install takes the time that packages need before the step's timeout begins. Generate does it for any other step.
func (t *turn) install(ctx workflow.Context) error {
	ctx, cancel := workflow.WithCancel(withActivity(ctx, stepSummary(t.Steps, "install packages"), 0))
	defer cancel()
	return t.await(workflow.ExecuteActivity(ctx, agentActivities.Install, struct{}{}), nil, cancel, nil)
}

func (t *turn) beginStep() {
	t.Steps++
	t.StepsLeft--
	t.stepped = true
	t.report(api.State{Status: api.StatusRunning})

	t.shown = t.unread
	t.unread = 0
	t.interrupted = false
	t.ResultPending = true
	t.Finished = false
	t.holds = t.session.AwaitsHolds
}

// undoStep takes back a step that the budget did not allow. Its messages stay unread.
func (t *turn) undoStep() {
	t.Steps--
	t.unread = max(t.unread, t.shown)
	if t.opened { // Otherwise new settings have come, which may hold a new budget.
		t.StepsLeft = 0
	}
}

// maxCuts is how many replies in a row may be cut off. Each is paid for in full.
const maxCuts = 3

// skipReply ends the step of a reply that was cut off or refused. The model has been told, so the
// next step asks again, if that can help.
func (t *turn) skipReply(response agent.GenerateResult) error {
	if response.Ending == llm.Refused {
		return &stopError{api.StatusRefused, response.Reason}
	}
	t.Cuts++
	if t.Cuts < maxCuts {
		return nil
	}
	t.Cuts = 0
	return &stopError{api.StatusCut, response.Reason}
}

func (t *turn) runCell(ctx workflow.Context, response agent.GenerateResult, index int) (agent.RunCellResult, error) {
	in := agent.RunCellInput{
		Code:      response.Cells[index],
		Response:  response.Response,
		Index:     index,
		Budget:    t.cellBudget(),
		StepsLeft: t.StepsLeft,
		Timed:     t.timed(),
	}
	var cell agent.RunCellResult
	ctx = withActivity(ctx, stepSummary(t.Steps, in.Code), time.Duration(in.Budget))
	err := t.inKernel(ctx, agentActivities.RunCell, in, &cell)
	return cell, err
}

// noteCell remembers what a cell has done, and what it has asked for.
func (t *turn) noteCell(cell agent.RunCellResult) {
	t.Spoke = t.Spoke || cell.Spoke
	t.Finished = cell.Finished
	t.ResultPending = !cell.Finished
	t.wait = cell.Sleep
	if cell.Spawned {
		t.children = childrenToStart
	}
}

// inKernel runs an activity on the host that has the session's kernel. A wake may interrupt it.
func (t *turn) inKernel(ctx workflow.Context, activity, in, result any) error {
	return t.onHost(ctx, func(ctx workflow.Context) error {
		ctx, cancel := workflow.WithCancel(ctx)
		defer cancel()
		return t.await(workflow.ExecuteActivity(ctx, activity, in), nil, cancel, result)
	})
}

var errInterrupted = errors.New("a wake interrupted the step")

// await gets an activity's result, and stores the wakes that come meanwhile. An interrupt or the
// deadline, which may be nil, cancels the activity. A result that comes all the same is kept.
func (t *turn) await(call, deadline workflow.Future, cancel workflow.CancelFunc, result any) error {
	var stopped error
	for !call.IsReady() {
		_ = workflow.Await(t.disconnected, func() bool { // It fails only if its context is cancelled.
			return call.IsReady() || t.signalled() || stopped == nil && (t.interrupted || fired(deadline))
		})
		t.receiveWakes()
		switch {
		case stopped != nil || call.IsReady():
		case t.interrupted:
			stopped = errInterrupted
			cancel()
		case fired(deadline):
			stopped = &stopError{status: api.StatusTimeout}
			cancel()
		}
		t.collectWakes()
	}
	err := call.Get(t.disconnected, result)
	if err != nil && stopped != nil {
		return stopped
	}
	return err
}

// A stopError ends a turn with a status other than failed.
type stopError struct {
	status api.Status
	reason string
}

func (e *stopError) Error() string { return e.reason }

// reopenIfRecoverable returns nil for an error that opening the session again will cure. It returns
// any other error, which ends the turn.
func (t *turn) reopenIfRecoverable(ctx workflow.Context, err error) error {
	switch {
	case err == nil:
		t.takeovers = 0
	case ctx.Err() != nil:
		return &stopError{status: api.StatusCancelled}
	case errors.Is(err, errInterrupted):
		// The attempt that was cut short may have committed, or read the inbox, unseen.
		t.opened = false
	case t.mayTakeOver(err):
		t.takeOver()
		t.StepsLeft++
	default:
		return err
	}
	return nil
}
