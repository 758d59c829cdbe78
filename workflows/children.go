package workflows

import (
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

// checkChildren starts the children that cells have asked for. For [prepareWait] it also gives the
// turn a wait, if it has open children or holds.
func (t *turn) checkChildren(purpose action) error {
	in := agent.ChildrenInput{Idle: purpose == prepareWait, Holds: t.holds, Finished: t.Finished, Step: t.Steps}
	for {
		var found agent.ChildrenResult
		err := t.stoppingKernel(agent.StopAndSaveInput{}, func(stopped bool) error {
			in.Saved = stopped
			return runLocal(t.disconnected, &found, agentActivities.Children, in)
		})
		if t.mayTakeOver(err) {
			t.takeOver()
			return nil
		}
		if err != nil {
			return err
		}
		t.unread = found.Unread
		if found.Launch == nil {
			t.noteChildren(found, in.Idle)
			return nil
		}
		in.Started = found.Launch.ID
		in.Refusal = ""
		if err := t.launch(*found.Launch); err != nil {
			in.Refusal = errorMessage(err)
		}
	}
}

// noteChildren remembers what is left to wait for, once every child has started.
func (t *turn) noteChildren(found agent.ChildrenResult, idle bool) {
	t.children = noChildren
	if found.Open > 0 {
		t.children = childrenRunning
	}
	switch {
	case found.Reason != "":
		t.wait = &agent.Sleep{Wait: store.Wait{Reason: found.Reason, HasJobs: found.HasJobs}}
		t.ToldToFinish = t.ToldToFinish || t.Finished // Its output counts, unless the verdict makes it give another.
	case idle && !t.woken():
		t.holds = false
	}
}

// launch returns once a child has started, now or before. The child outlives this run, so it reports
// through the store and a wake, and a cancel reaches it from Settle.
func (t *turn) launch(child agent.Launch) error {
	ctx := workflow.WithChildOptions(t.disconnected, workflow.ChildWorkflowOptions{
		WorkflowID:            child.ID,
		ParentClosePolicy:     enums.PARENT_CLOSE_POLICY_ABANDON,
		WorkflowIDReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
	})
	var started workflow.ChildWorkflowFuture
	if child.Turn != nil {
		started = workflow.ExecuteChildWorkflow(ctx, api.WorkflowAgentTurn, child.Turn)
	} else {
		started = workflow.ExecuteChildWorkflow(ctx, api.WorkflowChain, child.Chain)
	}
	if err := started.GetChildWorkflowExecution().Get(ctx, nil); !temporal.IsWorkflowExecutionAlreadyStartedError(err) {
		return err
	}
	return nil
}
