package retention

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/temporal/visibility"
)

// workflowLane is the type of a batch's child workflows, whose ids start with the batch's and laneInfix.
const workflowLane, laneInfix = "BatchLane", "/lane-"

// ForgetRun deletes the closed histories of a chain's run, a batch or a ReAct run.
func (k Keeper) ForgetRun(ctx context.Context, id string) error {
	if err := k.forget(ctx, id, api.WorkflowChain, api.WorkflowBatch, api.WorkflowReAct); err != nil {
		return err
	}
	// A batch whose own id starts with the same words has lanes too. After ours come a number and a run's id.
	ours := regexp.MustCompile("^" + regexp.QuoteMeta(id+laneInfix) + `\d+/[^/]+$`)
	return k.eachListed(ctx, visibility.Query{Attribute: visibility.WorkflowID, Text: id + laneInfix, Prefix: true},
		func(run *common.WorkflowExecution) error {
			if !ours.MatchString(run.GetWorkflowId()) {
				return nil
			}
			return k.forgetOne(ctx, run, []string{workflowLane})
		})
}

// forgetSchedule deletes the histories of a schedule that is gone, and of its firings. They hold its text.
func (k Keeper) forgetSchedule(ctx context.Context, id string) error {
	if err := k.forgetListed(ctx, visibility.Query{Attribute: visibility.ScheduledBy, Text: id}, []string{api.WorkflowWake}); err != nil {
		return err
	}
	// Lists show a schedule's own workflow only to a query that names its division.
	own := visibility.Query{Attribute: visibility.WorkflowID, Text: "temporal-sys-scheduler:" + id, And: "TemporalNamespaceDivision = 'TemporalScheduler'"}
	if err := k.forgetListed(ctx, own, nil); err != nil {
		return err
	}
	return k.forgetOne(ctx, &common.WorkflowExecution{WorkflowId: own.Text}, nil)
}

// forget deletes each closed run of a workflow id that is of one of the types. Other programs may share
// the namespace, and have used the id.
func (k Keeper) forget(ctx context.Context, id string, types ...string) error {
	if err := k.forgetOne(ctx, &common.WorkflowExecution{WorkflowId: id}, types); err != nil { // The list may lack the latest.
		return err
	}
	return k.forgetListed(ctx, visibility.Query{Attribute: visibility.WorkflowID, Text: id}, types)
}

func (k Keeper) forgetListed(ctx context.Context, query visibility.Query, types []string) error {
	return k.eachListed(ctx, query, func(run *common.WorkflowExecution) error { return k.forgetOne(ctx, run, types) })
}

func (k Keeper) eachListed(ctx context.Context, query visibility.Query, do func(*common.WorkflowExecution) error) error {
	if k.Temporal == nil {
		return nil
	}
	for info, err := range visibility.List(ctx, k.Temporal, query) {
		if err == nil {
			err = do(info.GetExecution())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openLanes returns the ids of a batch's lanes that have started and not ended.
func (k Keeper) openLanes(ctx context.Context, id string) (lanes []string, _ error) {
	if k.Temporal == nil || id == "" {
		return nil, nil
	}
	description, err := k.Temporal.DescribeWorkflowExecution(ctx, id, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up workflow %q: %w", id, err)
	}
	for _, child := range description.GetPendingChildren() {
		if child.GetWorkflowTypeName() == workflowLane {
			lanes = append(lanes, child.GetWorkflowId())
		}
	}
	return lanes, nil
}

// forgetOne only asks: Temporal deletes in the background. With no types, any will do.
func (k Keeper) forgetOne(ctx context.Context, run *common.WorkflowExecution, types []string) error {
	info, err := k.describe(ctx, run.GetWorkflowId(), run.GetRunId())
	if info == nil || isOpen(info) || types != nil && !slices.Contains(types, info.GetType().GetName()) {
		return err
	}
	_, err = k.Temporal.WorkflowService().DeleteWorkflowExecution(ctx, &workflowservice.DeleteWorkflowExecutionRequest{
		Namespace: k.Namespace, WorkflowExecution: info.GetExecution(),
	})
	if err != nil && !notFound(err) {
		return fmt.Errorf("delete the history of %q: %w", run.GetWorkflowId(), err)
	}
	return nil
}

// end terminates the open run of a workflow id, if it is of that type.
func (k Keeper) end(ctx context.Context, id, workflowType, reason string) error {
	info, err := k.describe(ctx, id, "")
	if isOpen(info) && info.GetType().GetName() == workflowType {
		err = k.Temporal.TerminateWorkflow(ctx, id, "", reason)
	}
	if err != nil && !notFound(err) {
		return fmt.Errorf("end %q: %w", id, err)
	}
	return nil
}

// describe returns nil for a run that Temporal does not have.
func (k Keeper) describe(ctx context.Context, id, run string) (*workflow.WorkflowExecutionInfo, error) {
	if k.Temporal == nil || id == "" {
		return nil, nil
	}
	description, err := k.Temporal.DescribeWorkflowExecution(ctx, id, run)
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up workflow %q: %w", id, err)
	}
	return description.GetWorkflowExecutionInfo(), nil
}

func isOpen(info *workflow.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func notFound(err error) bool { return errors.As(err, new(*serviceerror.NotFound)) }
