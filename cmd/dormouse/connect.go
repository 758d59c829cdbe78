package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/starter"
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

func (a *cli) reachRun(ctx context.Context, id string) (*connection, error) {
	return wrap(a.app.ReachRun(ctx, id))
}

func (a *cli) reachHistories(ctx context.Context, c *connection) *connection {
	return &connection{a.app.ReachHistories(ctx, c.Conn)}
}

func (a *cli) quiet() *cli {
	quiet := *a
	quiet.stderr = io.Discard
	quiet.app = a.app.Quiet()
	return &quiet
}

func (c *connection) starter() *starter.Client { return c.Starter() }

type usageError struct{ error }

func (e usageError) Unwrap() error      { return e.error }
func (usageError) Is(target error) bool { return target == starter.ErrInvalid }

func usagef(format string, args ...any) error { return app.Invalidf(format, args...) }

const workerPatience, cancelPatience = 5 * time.Second, 30 * time.Second

type localFlags struct{ app.LocalFlags }

func (f *localFlags) bind(cmd *cobra.Command) { addLocalFlags(cmd, &f.LocalFlags) }
