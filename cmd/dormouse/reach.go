package main

import (
	"context"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// reach is for a command that acts on a session's turn. It starts an engine only if the session
// exists and needsEngine says so.
func (a *cli) reach(ctx context.Context, session string, needsEngine func(store.Session) bool) (*connection, error) {
	c, err := a.look(ctx)
	if err != nil || c.Temporal != nil {
		return c, err
	}
	row, err := c.Store.Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) || err == nil && !needsEngine(row) {
		return c, nil
	}
	return a.reconnect(ctx, c, err)
}

func hasOpenTurn(row store.Session) bool { return row.Status.Open() }

// reachFollowUps is [app.reach], but also starts an engine for open follow-ups of these kinds, or with none of any.
func (a *cli) reachFollowUps(ctx context.Context, session string, needsEngine func(store.Session) bool, kinds ...store.FollowUpKind) (*connection, error) {
	c, err := a.reach(ctx, session, needsEngine)
	if err != nil || c.Temporal != nil || session == "" {
		return c, err
	}
	open, err := c.Store.FollowUps(ctx, store.FollowUpFilter{Session: session, Kinds: kinds, Stages: []store.Stage{store.StageFiled, store.StageStarted}, Limit: 1})
	if err == nil && len(open) == 0 {
		return c, nil
	}
	return a.reconnect(ctx, c, err)
}

// reachRun is for a command that acts on a run. It starts an engine only if a workflow may have the run.
func (a *cli) reachRun(ctx context.Context, id string) (*connection, error) {
	c, err := a.look(ctx)
	if err != nil || c.Temporal != nil {
		return c, err
	}
	run, err := c.Store.Run(ctx, store.RunKey{ID: id})
	if errors.Is(err, store.ErrNotFound) || err == nil && run.Chain.Status != api.StatusRunning {
		return c, nil
	}
	return a.reconnect(ctx, c, err)
}

// reconnect trades a connection that has no engine for one that has, unless reading from it failed.
func (a *cli) reconnect(ctx context.Context, c *connection, readErr error) (*connection, error) {
	c.Close()
	if readErr != nil {
		return nil, readErr
	}
	return a.connect(ctx)
}
