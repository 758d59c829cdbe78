package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
)

// ForgetRun deletes the closed histories of a chain's run, a batch or a ReAct run.
func (k Keeper) ForgetRun(ctx context.Context, id string) error {
	if err := k.forget(ctx, id, api.WorkflowChain, api.WorkflowBatch, api.WorkflowReAct); err != nil {
		return err
	}
	return k.forgetListed(ctx, "WorkflowId STARTS_WITH "+quote(id+"/lane-"), nil)
}

// forgetSchedule deletes the histories of a schedule that is gone, and of its firings. They hold its text.
func (k Keeper) forgetSchedule(ctx context.Context, id string) error {
	if err := k.forgetListed(ctx, "TemporalScheduledById = "+quote(id), []string{api.WorkflowWake}); err != nil {
		return err
	}
	own := "temporal-sys-scheduler:" + id // Lists show it only to a query that names its division.
	if err := k.forgetListed(ctx, "TemporalNamespaceDivision = 'TemporalScheduler' AND WorkflowId = "+quote(own), nil); err != nil {
		return err
	}
	return k.forgetOne(ctx, &common.WorkflowExecution{WorkflowId: own}, nil)
}

// forget deletes each closed run of a workflow id that is of one of the types. Other programs may share
// the namespace, and have used the id.
func (k Keeper) forget(ctx context.Context, id string, types ...string) error {
	if err := k.forgetOne(ctx, &common.WorkflowExecution{WorkflowId: id}, types); err != nil { // The list may lack the latest.
		return err
	}
	return k.forgetListed(ctx, "WorkflowId = "+quote(id), types)
}

func (k Keeper) forgetListed(ctx context.Context, query string, types []string) error {
	if k.Temporal == nil {
		return nil
	}
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: query}
	for {
		page, err := k.Temporal.ListWorkflow(ctx, request)
		if err != nil {
			return fmt.Errorf("list the histories where %s: %w", query, err)
		}
		for _, info := range page.GetExecutions() {
			if err := k.forgetOne(ctx, info.GetExecution(), types); err != nil {
				return err
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return nil
		}
	}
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

func (k Keeper) endTurn(ctx context.Context, session string) error {
	info, err := k.describe(ctx, session, "")
	if isOpen(info) && info.GetType().GetName() == api.WorkflowAgentTurn {
		err = k.Temporal.TerminateWorkflow(ctx, session, "", "the session was removed")
	}
	if err != nil && !notFound(err) {
		return fmt.Errorf("end session %q: %w", session, err)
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

// quote makes a string of Temporal's query language.
func quote(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "'"
}
