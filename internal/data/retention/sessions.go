package retention

import (
	"context"
	"slices"
	"time"

	"github.com/dormouse/dormouse/store"
)

func (p *pass) sessions(ctx context.Context) error {
	rows, err := p.Store.Sessions(ctx)
	if err != nil {
		return err
	}
	children := map[string][]store.Session{}
	for _, row := range rows {
		if row.Parent != "" {
			children[row.Parent] = append(children[row.Parent], row)
		}
	}
	// A descendant is charged to each session above it, and so keeps them all.
	var free func(store.Session, int) (bool, error)
	free = func(row store.Session, depth int) (bool, error) {
		if depth > len(rows) || !row.UpdatedAt.Before(p.cutoff(row)) { // Names that were used again can form a ring.
			return false, nil
		}
		for _, child := range children[row.Name] {
			if ok, err := free(child, depth+1); !ok {
				return false, err
			}
		}
		return p.isIdle(ctx, row)
	}
	for _, row := range slices.Backward(rows) {
		ok, err := free(row, 0)
		if ok {
			err = p.session(ctx, row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) cutoff(row store.Session) time.Time {
	if row.HalfForked() {
		return p.abandoned
	}
	return p.ended
}

// turnHasEnded takes a turn that is open in the store for terminated only if Temporal has its run, closed.
// One that it has never heard of may be asleep in another namespace or cluster that shares the store.
func (p *pass) turnHasEnded(ctx context.Context, row store.Session) (bool, error) {
	if !row.Status.Open() || row.HalfForked() {
		return true, nil
	}
	info, err := p.describe(ctx, row.Name, row.Owner)
	return info != nil && !isOpen(info), err
}

// isIdle reports whether nothing is pending for a session.
func (p *pass) isIdle(ctx context.Context, row store.Session) (bool, error) {
	if ended, err := p.turnHasEnded(ctx, row); !ended {
		return false, err
	}
	pending := store.FollowUpFilter{Session: row.Name, Stages: []store.Stage{store.StageFiled, store.StageStarted}, Limit: 1}
	if open, err := p.Store.FollowUps(ctx, pending); err != nil || len(open) > 0 {
		return false, err
	}
	if unread, err := p.Store.Deliver(ctx, row.Name, nil); err != nil || unread > 0 {
		return false, err
	}
	wanted, err := p.wanted(ctx, row.Name)
	return !wanted && err == nil, err
}

func (p *pass) session(ctx context.Context, row store.Session) error {
	followUps, err := p.Store.FollowUps(ctx, store.FollowUpFilter{Session: row.Name})
	if err != nil {
		return err
	}
	return p.drop(ctx, &p.Sessions, row.Name, p.cutoff(row), p.collector.ExpireSession,
		func(ctx context.Context, name string) error { return p.forgetSession(ctx, name, row.ID, followUps) })
}
