package starter

import (
	"context"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/temporal/visibility"
	"github.com/dormouse/dormouse/store"
)

// ListSessions returns a page of the sessions that match, the newest first, and the next page's cursor, which
// is empty after the last. A turn that was terminated counts as cancelled, whatever the store says.
func (c *Client) ListSessions(ctx context.Context, filter store.SessionFilter, page store.Page) (picked []store.Session, next string, err error) {
	wanted := filter.Statuses
	var open map[string]bool
	if page.Limit == 0 || slices.Contains(wanted, api.StatusCancelled) { // Each open turn is then to be checked.
		open, err = c.openTurns(ctx)
		if err != nil {
			return nil, "", err
		}
	}
	if slices.Contains(wanted, api.StatusCancelled) {
		filter.Statuses = append(slices.Clip(wanted), api.StatusRunning, api.StatusYielded)
	}
	for {
		rows, next, err := c.store.ListSessions(ctx, filter, page)
		if err == nil {
			rows, err = c.reconcileAll(ctx, rows, open)
		}
		if err != nil {
			return nil, "", err
		}
		rows = slices.DeleteFunc(rows, func(row store.Session) bool { return len(wanted) > 0 && !slices.Contains(wanted, row.Status) })
		picked = append(picked, rows...)
		page = store.Page{Cursor: next, Limit: page.Limit - len(rows)}
		if next == "" || page.Limit == 0 {
			return picked, next, nil
		}
	}
}

// openTurns returns the sessions that Temporal lists a running turn for. The list may lag.
func (c *Client) openTurns(ctx context.Context) (map[string]bool, error) {
	open := map[string]bool{}
	if c.temporal == nil {
		return open, nil
	}
	running := "WorkflowType = '" + api.WorkflowAgentTurn + "' AND ExecutionStatus = 'Running'"
	for turn, err := range visibility.List(ctx, c.temporal, visibility.Query{Attribute: visibility.WorkflowID, Prefix: true, And: running}) {
		if err != nil {
			return nil, err
		}
		open[turn.GetExecution().GetWorkflowId()] = true
	}
	return open, nil
}

// reconcileAll reconciles the sessions that are not known to be open, and drops those that have been removed meanwhile.
func (c *Client) reconcileAll(ctx context.Context, rows []store.Session, open map[string]bool) (kept []store.Session, _ error) {
	for _, row := range rows {
		var err error
		if !open[row.Name] {
			err = c.reconcile(ctx, &row)
		}
		switch {
		case err == nil:
			kept = append(kept, row)
		case !errors.Is(err, store.ErrNotFound):
			return nil, err
		}
	}
	return kept, nil
}

// ListRuns is [Client.ListSessions] for the runs of one kind.
func (c *Client) ListRuns(ctx context.Context, kind store.RunKind, page store.Page) ([]store.RunSummary, string, error) {
	runs, next, err := c.store.ListRuns(ctx, kind, page)
	if err != nil || c.temporal == nil {
		return runs, next, err
	}
	for i, summary := range runs {
		if summary.Status != api.StatusRunning {
			continue
		}
		if run, err := c.Run(ctx, summary.ID); err == nil {
			runs[i] = run.Summary()
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, "", err
		}
	}
	return runs, next, nil
}

// ListSchedules is [Client.ListSessions] for the session's schedules, or with "" those of all sessions, in order of id.
func (c *Client) ListSchedules(ctx context.Context, session string, page store.Page) ([]Schedule, string, error) {
	ids, err := c.scheduleIDs(ctx, session)
	if err != nil {
		return nil, "", err
	}
	slices.Sort(ids)
	found := []Schedule{}
	for _, id := range slices.DeleteFunc(ids, func(id string) bool { return id <= page.Cursor }) {
		if page.Limit > 0 && len(found) == page.Limit {
			return found, found[len(found)-1].ID, nil
		}
		switch s, err := c.schedule(ctx, id); {
		case errors.Is(err, ErrNoSchedule): // The list lags behind a removal.
		case err != nil:
			return nil, "", err
		case session == "" || s.Session == session:
			row, err := orZero(c.Session(ctx, s.Session))
			if err != nil {
				return nil, "", err
			}
			s.LastTurn = row.State
			found = append(found, s)
		}
	}
	return found, "", nil
}
