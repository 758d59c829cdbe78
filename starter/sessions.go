package starter

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/store"
)

// pageSize is how many events or schedules one request asks for.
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
	rows, _, err := c.ListSessions(ctx, store.SessionFilter{}, store.Page{})
	slices.SortFunc(rows, func(a, b store.Session) int {
		return cmp.Or(b.UpdatedAt.Compare(a.UpdatedAt), cmp.Compare(a.Name, b.Name))
	})
	return rows, err
}

// reconcile corrects the status of a turn that Temporal ended without letting it settle.
func (c *Client) reconcile(ctx context.Context, row *store.Session) error {
	if c.temporal == nil || !row.Status.Open() {
		return nil
	}
	if turn, err := c.latestTurn(ctx, row.Name); err != nil || isRunning(turn) {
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
	turn, err := c.latestTurn(ctx, session)
	if isRunning(turn) {
		return ignoreNotFound(c.temporal.TerminateWorkflow(ctx, session, "", inbox.Removed))
	}
	return err
}

func (c *Client) endSchedules(ctx context.Context, session string) error {
	if limits.CheckName(session) != nil {
		return nil //nolint:nilerr // Another client can give a session such a name, but not a schedule of ours.
	}
	return c.RemoveSchedules(ctx, session)
}

// Spend is all that a session and its children have ever used.
type Spend struct {
	// Tokens is what a budget counts: input and output, estimated where a provider gave no count.
	Tokens int64 `json:"tokens"`
	// USD is the cost of the requests whose model has a price.
	USD      float64 `json:"usd,omitempty"`
	Requests int     `json:"requests"`
	// Children is the part that the session's descendants used.
	Children api.Usage `json:"children,omitzero"`
	// Budget is nil if the session has none.
	Budget *Allowance `json:"-"`
}

// Allowance is a budget, and how much of it is spent in its turn or period.
type Allowance struct {
	Limit       api.Budget `json:"limit"`
	SpentTokens int64      `json:"spent_tokens"`
	SpentUSD    float64    `json:"spent_usd"`
	// Exhausted means that nothing is left.
	Exhausted bool `json:"exhausted"`
	// RenewsAt is the end of the period under way, or zero if none is.
	RenewsAt time.Time `json:"renews_at,omitzero"`
}

// Spend returns the spend of each of the sessions, by name.
func (c *Client) Spend(ctx context.Context, sessions ...store.Session) (map[string]Spend, error) {
	names := make([]string, len(sessions))
	for i, row := range sessions {
		names[i] = row.Name
	}
	charged, err := c.store.Charged(ctx, names...)
	if err != nil {
		return nil, err
	}
	spends := make(map[string]Spend, len(sessions))
	for _, row := range sessions {
		spends[row.Name] = spendOf(row, charged[row.Name], time.Now())
	}
	return spends, nil
}

func spendOf(row store.Session, children api.Usage, now time.Time) Spend {
	total := row.Usage
	total.Merge(children)
	spend := Spend{Tokens: total.Total(), USD: total.USD, Requests: total.Requests, Children: children}
	if settings := row.Settings; settings.Budget != (api.Budget{}) {
		spent := settings.Spent(total, now)
		spend.Budget = &Allowance{Limit: settings.Budget, SpentTokens: spent.Total(), SpentUSD: spent.USD, Exhausted: settings.Budget.SpentBy(spent)}
		if end := settings.RenewsAt(); end.After(now) {
			spend.Budget.RenewsAt = end.UTC()
		}
	}
	return spend
}

// CancelChildren cancels the agents and chains that the session or its descendants started and that
// are still open, and returns their ids. It does not wait for them. Cancelling an open turn does this too.
func (c *Client) CancelChildren(ctx context.Context, session string) (cancelled []string, _ error) {
	children, err := c.openDescendants(ctx, session, map[string]bool{})
	if err != nil {
		return nil, err
	}
	for _, id := range children {
		open, err := c.findOpen(ctx, id)
		if open != nil {
			cancelled = append(cancelled, id)
			err = open.Cancel(ctx)
		}
		if err != nil {
			return cancelled, err
		}
	}
	return cancelled, nil
}

// openDescendants returns the ids of the open agents and chains below a session, parents first.
// A child that has ended may have left its own open.
func (c *Client) openDescendants(ctx context.Context, session string, seen map[string]bool) (ids []string, _ error) {
	seen[session] = true
	children, err := c.store.FollowUps(ctx, store.FollowUpFilter{Session: session, Kinds: childKinds})
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		if child.Outcome == nil {
			ids = append(ids, child.ID)
		}
		if child.Kind == store.FollowUpAgent && !seen[child.ID] {
			more, err := c.openDescendants(ctx, child.ID, seen)
			if err != nil {
				return nil, err
			}
			ids = append(ids, more...)
		}
	}
	return ids, nil
}

// endFollowUps terminates the workflows of a session's holds, deliveries and descendants.
func (c *Client) endFollowUps(ctx context.Context, session string) error {
	ids, err := c.openDescendants(ctx, session, map[string]bool{})
	if err != nil {
		return err
	}
	open, err := c.store.FollowUps(ctx, store.FollowUpFilter{Session: session, Stages: openStages})
	if err != nil {
		return err
	}
	for _, followUp := range open {
		if followUp.IsHold() {
			ids = append(ids, followUp.ID)
		} else if followUp.Delivery != nil {
			if outbox := wire.OutboxID(session, followUp.Delivery.Webhook); !slices.Contains(ids, outbox) {
				ids = append(ids, outbox)
			}
		}
	}
	for _, id := range ids {
		if err := c.temporal.TerminateWorkflow(ctx, id, "", inbox.Removed); err != nil && !notFound(err) {
			return fmt.Errorf("end workflow %q: %w", id, err)
		}
	}
	return nil
}
