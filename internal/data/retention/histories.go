package retention

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/temporal/visibility"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// closeLag is how long Temporal is given to pass on the close of a run, to its list and to the run's parent.
const closeLag = 30 * time.Second

// anyDivision lets a query find a schedule's own workflow, which lists show only to one that names the attribute.
const anyDivision = "(TemporalNamespaceDivision IS NULL OR TemporalNamespaceDivision IS NOT NULL)"

// DeleteRunHistories deletes the closed histories of a chain's run, a batch or a ReAct run.
func (d Deleter) DeleteRunHistories(ctx context.Context, id string) error {
	if err := d.deleteHistories(ctx, id, api.WorkflowChain, api.WorkflowBatch, api.WorkflowReAct); err != nil {
		return err
	}
	// Another batch's id may start as this one's lanes do, so the whole id must match: a number and a run's id follow.
	ours := regexp.MustCompile("^" + regexp.QuoteMeta(id+wire.LaneInfix) + `\d+/[^/]+$`)
	return d.eachListed(ctx, visibility.Query{Attribute: visibility.WorkflowID, Text: id + wire.LaneInfix, Prefix: true},
		func(run *common.WorkflowExecution) error {
			if !ours.MatchString(run.GetWorkflowId()) {
				return nil
			}
			return d.deleteHistory(ctx, run, []string{wire.WorkflowLane})
		})
}

// deleteScheduleHistories deletes the histories of a schedule that is gone, and of its firings. They contain its text.
func (d Deleter) deleteScheduleHistories(ctx context.Context, id string) error {
	// The schedule's own run closed last. Waiting for that gives the list time to show the firings.
	own := visibility.Query{Attribute: visibility.WorkflowID, Text: "temporal-sys-scheduler:" + id, And: anyDivision}
	if err := d.deleteHistory(ctx, &common.WorkflowExecution{WorkflowId: own.Text}, nil); err != nil {
		return err
	}
	if err := d.deleteListed(ctx, own, nil); err != nil {
		return err
	}
	return d.deleteListed(ctx, visibility.Query{Attribute: visibility.ScheduledBy, Text: id}, []string{api.WorkflowWake})
}

// deleteHistories deletes each closed run of a workflow id that is of one of the types. Other programs may share
// the namespace, and have used the id.
func (d Deleter) deleteHistories(ctx context.Context, id string, types ...string) error {
	// The latest run goes first. Waiting for its close gives the list time to show the earlier ones.
	if err := d.deleteHistory(ctx, &common.WorkflowExecution{WorkflowId: id}, types); err != nil {
		return err
	}
	return d.deleteListed(ctx, visibility.Query{Attribute: visibility.WorkflowID, Text: id}, types)
}

func (d Deleter) deleteListed(ctx context.Context, query visibility.Query, types []string) error {
	return d.eachListed(ctx, query, func(run *common.WorkflowExecution) error { return d.deleteHistory(ctx, run, types) })
}

func (d Deleter) eachListed(ctx context.Context, query visibility.Query, do func(*common.WorkflowExecution) error) error {
	if d.Temporal == nil {
		return nil
	}
	for info, err := range visibility.List(ctx, d.Temporal, query) {
		if err == nil {
			err = do(info.GetExecution())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openLanes returns the ids of the lanes that were open when a batch closed.
func (d Deleter) openLanes(ctx context.Context, id string) (lanes []string, _ error) {
	description, err := d.description(ctx, id, "")
	for _, child := range description.GetPendingChildren() {
		if child.GetWorkflowTypeName() == wire.WorkflowLane {
			lanes = append(lanes, child.GetWorkflowId())
		}
	}
	return lanes, err
}

// deleteHistory asks Temporal to delete a closed run, which it does in the background. With no types, a run of any type is deleted.
func (d Deleter) deleteHistory(ctx context.Context, run *common.WorkflowExecution, types []string) error {
	info, err := d.describe(ctx, run.GetWorkflowId(), run.GetRunId())
	if info == nil || isOpen(info) || types != nil && !slices.Contains(types, info.GetType().GetName()) {
		return err
	}
	d.awaitClosePassedOn(ctx, info)
	_, err = d.Temporal.WorkflowService().DeleteWorkflowExecution(ctx, &workflowservice.DeleteWorkflowExecutionRequest{
		Namespace: d.Namespace, WorkflowExecution: info.GetExecution(),
	})
	if err != nil && !notFound(err) {
		return fmt.Errorf("delete the history of %q: %w", run.GetWorkflowId(), err)
	}
	return nil
}

// awaitClosePassedOn waits until a closed run can be deleted. If it went sooner, its parent might never hear that
// it has ended, and the list might get its close after its deletion, and show it for ever. If Temporal does not
// say, or takes too long, the run is deleted all the same.
func (d Deleter) awaitClosePassedOn(ctx context.Context, info *workflow.WorkflowExecutionInfo) {
	ctx, cancel := context.WithTimeout(ctx, closeLag)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) { // A cluster allows 10 lists a second.
		if done, err := d.closePassedOn(ctx, info); done || err != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if still, _ := d.describe(ctx, info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId()); still == nil {
			return // It is gone, so the list will never have it.
		}
	}
}

// closePassedOn reports whether the parent and the list know that a run has closed.
func (d Deleter) closePassedOn(ctx context.Context, info *workflow.WorkflowExecutionInfo) (bool, error) {
	parent, err := d.description(ctx, info.GetParentExecution().GetWorkflowId(), info.GetParentExecution().GetRunId())
	isRun := func(child *workflow.PendingChildExecutionInfo) bool { return child.GetRunId() == info.GetFirstRunId() }
	if err != nil || isOpen(parent.GetWorkflowExecutionInfo()) && slices.ContainsFunc(parent.GetPendingChildren(), isRun) {
		return false, err
	}
	if time.Since(info.GetCloseTime().AsTime()) > closeLag { // So pruning needs no list for each run.
		return true, nil
	}
	query := visibility.Query{Attribute: visibility.RunID, Text: info.GetExecution().GetRunId(), And: anyDivision}
	for listed, err := range visibility.List(ctx, d.Temporal, query) {
		return !isOpen(listed), err
	}
	return false, nil
}

// terminate ends the open run of a workflow id, if it is of that type.
func (d Deleter) terminate(ctx context.Context, id, workflowType, reason string) error {
	info, err := d.describe(ctx, id, "")
	if isOpen(info) && info.GetType().GetName() == workflowType {
		err = d.Temporal.TerminateWorkflow(ctx, id, "", reason)
	}
	if err != nil && !notFound(err) {
		return fmt.Errorf("end %q: %w", id, err)
	}
	return nil
}

// describe returns nil for a run that Temporal does not have.
func (d Deleter) describe(ctx context.Context, id, run string) (*workflow.WorkflowExecutionInfo, error) {
	description, err := d.description(ctx, id, run)
	return description.GetWorkflowExecutionInfo(), err
}

// description is [Deleter.describe] with what the run has pending.
func (d Deleter) description(ctx context.Context, id, run string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if d.Temporal == nil || id == "" {
		return nil, nil
	}
	description, err := d.Temporal.DescribeWorkflowExecution(ctx, id, run)
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up workflow %q: %w", id, err)
	}
	return description, nil
}

func isOpen(info *workflow.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func notFound(err error) bool { return errors.As(err, new(*serviceerror.NotFound)) }

// MayHaveSchedules reports, without starting an engine, whether the data folder's Temporal holds any
// schedule. If it cannot tell, it says yes.
func MayHaveSchedules(ctx context.Context, dataDir string) bool {
	file := filepath.Join(dataDir, backup.TemporalFile)
	if _, err := os.Stat(file); os.IsNotExist(err) {
		return false
	}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: file}).EscapedPath()+"?mode=ro")
	if err != nil {
		return true
	}
	defer db.Close()
	// A schedule is an open execution in a division of its own, which keeps it out of lists of workflows.
	const query = "SELECT EXISTS (SELECT 1 FROM executions_visibility WHERE status = 1 AND TemporalNamespaceDivision IS NOT NULL)"
	var found bool
	return db.QueryRowContext(ctx, query).Scan(&found) != nil || found
}
