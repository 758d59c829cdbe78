package retention

import (
	"context"
	"slices"

	"github.com/dormouse/dormouse/store"
)

func (p *pass) sessions(ctx context.Context) error {
	rows, err := p.starter().Sessions(ctx) // Unlike the store, it knows of turns that were terminated.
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
		if depth > len(rows) || !p.isOld(row) { // Names that were used again can form a ring.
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

func (p *pass) isOld(row store.Session) bool {
	if row.HalfForked() {
		return row.UpdatedAt.Before(p.abandoned)
	}
	return !row.Status.Open() && row.UpdatedAt.Before(p.ended)
}

// isIdle reports whether nothing is pending for a session, and it has not changed since it was listed.
func (p *pass) isIdle(ctx context.Context, row store.Session) (bool, error) {
	pending := store.ErrandFilter{Session: row.Name, Stages: []store.Stage{store.StageFiled, store.StageStarted}, Limit: 1}
	if open, err := p.Store.Errands(ctx, pending); err != nil || len(open) > 0 {
		return false, err
	}
	if unread, err := p.Store.Deliver(ctx, row.Name, nil); err != nil || unread > 0 {
		return false, err
	}
	if wanted, err := p.wanted(ctx, row.Name); err != nil || wanted {
		return false, err
	}
	now, err := p.Store.Session(ctx, row.Name)
	if err != nil { // A child that has just been pruned keeps nobody.
		return orGone(err) == nil, orGone(err)
	}
	return now.ID == row.ID && now.UpdatedAt.Equal(row.UpdatedAt), nil
}

func (p *pass) session(ctx context.Context, row store.Session) error {
	errands, err := p.Store.Errands(ctx, store.ErrandFilter{Session: row.Name})
	if err != nil {
		return err
	}
	return p.drop(&p.Sessions, row.Name,
		func() error { return p.Store.DeleteSession(ctx, row.Name) },
		func() error { return p.forgetSession(ctx, row.Name, row.ID, errands) })
}
