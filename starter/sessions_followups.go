package starter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/agent/approval"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/store"
)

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
			cancelled, err = append(cancelled, id), open.Cancel(ctx)
		}
		if err != nil {
			return cancelled, err
		}
	}
	return cancelled, nil
}

// CancelHolds rejects what the session and its descendants have waiting for a person, and returns those
// holds' ids. It wakes nobody, so it is for a turn that has ended or is to be cancelled.
// Cancelling an open turn does this too.
func (c *Client) CancelHolds(ctx context.Context, session string) (cancelled []string, _ error) {
	if session == "" { // To the store, no name means all sessions.
		return nil, limits.CheckName(session)
	}
	holds, err := approval.CancelHolds(ctx, c.store, session, time.Now())
	for _, hold := range holds {
		if cancelled = append(cancelled, hold.ID); c.temporal != nil && err == nil {
			if err = c.temporal.CancelWorkflow(ctx, hold.ID, ""); notFound(err) {
				err = nil
			}
		}
	}
	return cancelled, err
}

// openDescendants returns parents before their children. A child that has ended may have left its own open.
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
		if err := c.temporal.TerminateWorkflow(ctx, id, "", removed); err != nil && !notFound(err) {
			return fmt.Errorf("end workflow %q: %w", id, err)
		}
	}
	return nil
}
