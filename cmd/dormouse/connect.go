package main

import (
	"context"
	"io"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/store"
)

// connection lets commands add methods to an [app.Conn].
type connection struct{ *app.Conn }

func wrap(c *app.Conn, err error) (*connection, error) {
	if err != nil {
		return nil, err
	}
	return &connection{c}, nil
}

func (a *cli) connect(ctx context.Context) (*connection, error) { return wrap(a.app.Connect(ctx)) }

func (a *cli) look(ctx context.Context) (*connection, error) { return wrap(a.app.Look(ctx)) }

func (a *cli) connectFor(ctx context.Context, session string, f localFlags, in *api.TurnInput) (*connection, error) {
	return wrap(a.app.ConnectFor(ctx, session, f.LocalFlags, in))
}

func (a *cli) reach(ctx context.Context, session string, needsEngine func(store.Session) bool) (*connection, error) {
	return wrap(a.app.Reach(ctx, session, needsEngine))
}

func (a *cli) reachFollowUps(ctx context.Context, session string, needsEngine func(store.Session) bool, kinds ...store.FollowUpKind) (*connection, error) {
	return wrap(a.app.ReachFollowUps(ctx, session, needsEngine, kinds...))
}

func (a *cli) reachRun(ctx context.Context, id string) (*connection, error) {
	return wrap(a.app.ReachRun(ctx, id))
}

func (a *cli) reachHistories(ctx context.Context, c *connection) *connection {
	return &connection{a.app.ReachHistories(ctx, c.Conn)}
}

func hasOpenTurn(row store.Session) bool { return row.Status.Open() }

func (a *cli) quiet() *cli {
	quiet := *a
	quiet.stderr = io.Discard
	quiet.app = a.app.Quiet()
	return &quiet
}
