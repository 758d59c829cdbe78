package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/internal/config"
	"github.com/dormouse/dormouse/internal/daemon"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
	"github.com/dormouse/dormouse/store/sqlite"
)

// openStore opens the store that the settings name, and creates it and the data folder if need be.
func (a *app) openStore(ctx context.Context) (store.Store, error) {
	c := connection{storePath: a.settings.Store}
	err := a.createStore(ctx, &c)
	return c.Store, err
}

func (a *app) createStore(ctx context.Context, c *connection) error {
	if err := a.folder().Create(); err != nil {
		return err
	}
	return c.openStore(ctx)
}

// peekStore reads a store that was never made as an empty one, so that no command needs a case for it.
func peekStore(ctx context.Context, c *connection) error {
	if _, err := os.Stat(c.storePath); !config.IsMongo(c.storePath) && errors.Is(err, fs.ErrNotExist) {
		scratch, err := os.MkdirTemp("", "dormouse-empty-")
		if err != nil {
			return err
		}
		c.closers = append(c.closers, func() error { return os.RemoveAll(scratch) })
		c.storePath = filepath.Join(scratch, "store.db")
	}
	return c.openStore(ctx)
}

func (c *connection) openStore(ctx context.Context) error {
	var (
		s   store.Store
		err error
	)
	if config.IsMongo(c.storePath) {
		s, err = mongo.Open(ctx, c.storePath)
	} else {
		s, err = sqlite.Open(ctx, c.storePath)
	}
	if err != nil {
		return err
	}
	c.Store, c.closers = s, append(c.closers, s.Close)
	return nil
}

// adoptStore takes the running engine's store, unless the command has its own: that one must be the
// same but for its credentials and options.
func (a *app) adoptStore(ctx context.Context, c *connection) error {
	if a.settings.Given("store") {
		return nil
	}
	name := cmp.Or(c.settings["store"], c.storePath)
	if !config.IsMongo(name) {
		c.storePath = name
		return nil
	}
	url, err := a.folder().Secret(ctx)
	if err != nil {
		return fmt.Errorf("ask the running engine for the whole URL of %s: %w: give it with --store or DORMOUSE_STORE", name, err)
	}
	c.storePath = url
	return nil
}

// confideStore lets commands open the engine's MongoDB, whose URL the state file has only in part.
func (a *app) confideStore(claim *daemon.Claim) {
	if !config.IsMongo(a.settings.Store) {
		return
	}
	if err := claim.Confide(a.settings.Store); err != nil {
		a.notef("warning: each command will need --store: %v: choose a --data-dir with a shorter path", err)
	}
}

// storeName is a store's path, or its URL with no secret.
func storeName(store string) string {
	if config.IsMongo(store) {
		return mongo.Redact(store)
	}
	return store
}
