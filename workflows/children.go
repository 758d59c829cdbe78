package workflows

import (
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

// tendChildren starts the children that cells have asked for. If the turn is idle, and has children or
// holds to wait for, it also puts the turn to sleep until one ends.
func (t *turn) tendChildren(idle bool) error {
	in := agent.ChildrenInput{Idle: idle, Holds: t.holds, Finished: t.Finished, Step: t.Steps}
	for {
		var children agent.ChildrenResult
		err := t.keepBooks(false, func(tended bool) error {
			in.Saved = tended
			return workflow.ExecuteLocalActivity(t.books, agentActivities.Children, in).Get(t.books, &children)
		})
		if err != nil {
			if t.lostSession(err) {
				return nil
			}
			return err
		}
		t.unread, t.children = children.Unread, children.Open > 0
		if children.Launch == nil {
			if t.spawned = false; children.Reason != "" {
				t.sleep = &agent.Sleep{Wait: store.Wait{Reason: children.Reason}}
				t.Reminded = t.Reminded || t.Finished // Its output stands, unless the verdict makes it give another.
			} else if idle && !t.woken() {
				t.holds = false
			}
			return nil
		}
		in.Started, in.Refusal = children.Launch.ID, ""
		if err := t.launch(*children.Launch); err != nil {
			in.Refusal = errorMessage(err)
		}
	}
}

// launch returns once a child has started, now or before. The child outlives this run, so it reports
// through the store and a wake, and a cancel reaches it from Settle.
func (t *turn) launch(child agent.Launch) error {
	ctx := workflow.WithChildOptions(t.books, workflow.ChildWorkflowOptions{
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
