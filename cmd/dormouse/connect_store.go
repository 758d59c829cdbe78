package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/store"
)

// openStore opens the store that the settings name, and creates it and the data folder if need be.
func (a *cli) openStore(ctx context.Context) (store.Store, error) {
	c := connection{location: a.settings.Store}
	err := a.createStore(ctx, &c)
	return c.Store, err
}

func (a *cli) createStore(ctx context.Context, c *connection) error {
	if err := a.checkNotMoved(c); err != nil {
		return err
	}
	if err := a.folder().Create(); err != nil {
		return err
	}
	return c.openStore(ctx)
}

// peekStore reads a store that was never made as an empty one, so that no command needs a case for it.
func (a *cli) peekStore(ctx context.Context, c *connection) error {
	if err := a.checkNotMoved(c); err != nil {
		return err
	}
	if c.location.Absent() {
		scratch, err := os.MkdirTemp("", "dormouse-empty-")
		if err != nil {
			return err
		}
		c.closers = append(c.closers, func() error { return os.RemoveAll(scratch) })
		c.location = backend.Location(filepath.Join(scratch, "store.db"))
	}
	return c.openStore(ctx)
}

func (c *connection) openStore(ctx context.Context) error {
	s, err := c.location.Open(ctx)
	if err != nil {
		return err
	}
	c.Store, c.closers = s, append(c.closers, s.Close)
	return nil
}

// checkNotMoved refuses the file that migrate left behind, unless the command line names it. A variable or
// the config file may date from before the move.
func (a *cli) checkNotMoved(c *connection) error {
	err := c.location.CheckNotMoved()
	if err == nil {
		return nil
	}
	if !a.settings.GivenAsFlag("store") {
		return usageError{err}
	}
	a.notef("warning: %v", err)
	return nil
}

// adoptStore takes the running engine's store, unless the command has its own: that one must be the
// same but for its credentials and options.
func (a *cli) adoptStore(ctx context.Context, c *connection) error {
	if a.settings.Given("store") {
		return nil
	}
	c.location = cmp.Or(backend.Location(c.settings["store"]), c.location)
	if c.location.URL() == "" {
		return nil
	}
	url, err := a.folder().Secret(ctx)
	if err != nil {
		return fmt.Errorf("ask the running engine for the whole URL of %s: %w: give it with --store or DORMOUSE_STORE", c.location, err)
	}
	c.location = backend.Location(url)
	return nil
}

// confideStore lets commands open the engine's MongoDB, whose URL the state file has only in part.
func (a *cli) confideStore(claim *daemon.Claim) {
	url := a.settings.Store.URL()
	if url == "" {
		return
	}
	if err := claim.Confide(url); err != nil {
		a.notef("warning: each command will need --store: %v: choose a --data-dir with a shorter path", err)
	}
}
