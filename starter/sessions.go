package starter

import (
	"context"
	"fmt"
	"iter"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const pageSize = 500

// Session returns one session, or an error that wraps [store.ErrNotFound].
func (c *Client) Session(ctx context.Context, session string) (store.Session, error) {
	row, err := c.store.Session(ctx, session)
	if err != nil {
		return row, fmt.Errorf("session %q: %w", session, err)
	}
	err = c.reconcile(ctx, &row)
	return row, err
}

// Sessions returns every session, the most recently updated first.
func (c *Client) Sessions(ctx context.Context) ([]store.Session, error) {
	rows, err := c.store.Sessions(ctx)
	if err != nil || c.temporal == nil {
		return rows, err
	}
	open, err := c.openWorkflows(ctx)
	if err != nil {
		return nil, err
	}
	for i := range rows {
		if open[rows[i].Name] {
			continue
		}
		if err := c.reconcile(ctx, &rows[i]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// openWorkflows may lag a moment behind the workflows themselves.
func (c *Client) openWorkflows(ctx context.Context) (map[string]bool, error) {
	open := map[string]bool{}
	request := &workflowservice.ListWorkflowExecutionsRequest{
		Query:    "WorkflowType = '" + api.WorkflowAgentTurn + "' AND ExecutionStatus = 'Running'",
		PageSize: pageSize,
	}
	for {
		page, err := c.temporal.ListWorkflow(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("list open workflows: %w", err)
		}
		for _, info := range page.GetExecutions() {
			open[info.GetExecution().GetWorkflowId()] = true
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return open, nil
		}
	}
}

// reconcile corrects the status of a turn that Temporal ended without letting it settle.
func (c *Client) reconcile(ctx context.Context, row *store.Session) error {
	if c.temporal == nil || !row.Status.Open() {
		return nil
	}
	_, status, err := c.describe(ctx, row.Name)
	if err != nil || status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return err
	}
	// The turn may have settled, or another begun, since the row was read.
	fresh, err := c.store.Session(ctx, row.Name)
	if err != nil {
		return err
	}
	if fresh.Status.Open() && fresh.Owner == row.Owner {
		fresh.State = api.State{Status: api.StatusCancelled, Step: fresh.Step, Reason: "terminated"}
	}
	*row = fresh
	return nil
}

// Events yields the session's transcript as it stands, after the event whose Seq is after.
func (c *Client) Events(ctx context.Context, session string, after int64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		row, err := c.store.Session(ctx, session)
		if err != nil {
			yield(store.Event{}, fmt.Errorf("session %q: %w", session, err))
			return
		}
		c.events(ctx, session, after, row.Head)(yield)
	}
}

func (c *Client) events(ctx context.Context, session string, after, through int64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for seen := after; seen < through; {
			page, err := c.store.Events(ctx, session, seen, int(min(through-seen, pageSize)))
			if err != nil {
				yield(store.Event{}, err)
				return
			}
			if len(page) == 0 {
				return
			}
			for _, event := range page {
				if !yield(event, nil) {
					return
				}
				seen = event.Seq
			}
		}
	}
}

// removed is why [Client.Remove] terminates a workflow.
const removed = inbox.Removed

// Remove deletes the session from the store, after ending its schedules, its open turn, its holds, its
// deliveries and its open descendants, whose own sessions stay. Its workspace is the worker's, and its
// finished workflows stay until Temporal's retention ends.
func (c *Client) Remove(ctx context.Context, session string) error {
	if c.temporal != nil {
		// The turn ends twice: first so that it files no more follow-ups, and then in case one has woken it.
		for _, end := range []func(context.Context, string) error{c.endSchedules, c.endTurn, c.endFollowUps, c.endTurn} {
			if err := end(ctx, session); err != nil {
				return fmt.Errorf("end session %q: %w", session, err)
			}
		}
	}
	if err := c.store.DeleteSession(ctx, session); err != nil {
		return fmt.Errorf("session %q: %w", session, err)
	}
	return nil
}

func (c *Client) endTurn(ctx context.Context, session string) error {
	_, status, err := c.describe(ctx, session)
	if status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		err = c.temporal.TerminateWorkflow(ctx, session, "", removed)
	}
	if notFound(err) {
		return nil
	}
	return err
}

func (c *Client) endSchedules(ctx context.Context, session string) error {
	if limits.CheckName(session) != nil {
		return nil //nolint:nilerr // Another client can give a session such a name, but not a schedule of ours.
	}
	return c.RemoveSchedules(ctx, session)
}
