package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/store"
)

// connection is a command's way to Temporal and the store. While it is open, a background engine stays.
type connection struct {
	Temporal  client.Client // nil from look when no engine runs
	Store     store.Store
	Address   string // Temporal's; "" when no engine runs
	Namespace string
	TaskQueue string
	UIURL     string // "" unless the embedded engine runs
	Model     string // the running worker's default model, if known
	Started   bool   // whether this command started the engine

	settings map[string]string // the running engine's; nil unless the embedded one runs
	location backend.Location  // the store's
	closers  []func() error
}

// Close lets go of everything. Nothing that a command did depends on it, so it reports nothing.
func (c *connection) Close() {
	for _, release := range slices.Backward(c.closers) {
		_ = release()
	}
	c.closers = nil
}

// connect is for a command that needs a worker. With no --address it finds the data folder's
// engine, or starts one in the background.
func (a *cli) connect(ctx context.Context) (*connection, error) {
	c, err := a.open(ctx, a.ensureEngine, a.createStore)
	if err == nil && a.settings.Address != "" {
		a.warnOfPeers(ctx, c.Temporal, c.Store)
	}
	return c, err
}

// look is for a command that only looks. It starts nothing, and creates no data folder.
func (a *cli) look(ctx context.Context) (*connection, error) {
	c, err := a.open(ctx, a.findEngine, a.peekStore)
	if err != nil || c.Temporal == nil {
		return c, err
	}
	if a.settings.Address != "" {
		a.warnOfPeers(ctx, c.Temporal, c.Store)
	} else if err := a.checkRunningKeys(c.settings); err != nil && !a.peersChecked {
		a.peersChecked = true
		a.notef("warning: %v", err)
	}
	return c, nil
}

// A part fills in its share of a connection.
type part func(context.Context, *connection) error

func (a *cli) open(ctx context.Context, findEngine, openStore part) (*connection, error) {
	s := &a.settings
	c := &connection{Address: s.Address, Namespace: s.Namespace, TaskQueue: s.TaskQueue, location: s.Store}
	for _, fill := range []part{findEngine, a.dialEngine, openStore} {
		if err := fill(ctx, c); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (a *cli) ensureEngine(ctx context.Context, c *connection) error {
	if a.settings.Address != "" {
		return a.checkOutsideWorker()
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("start the engine: %w: run `dormouse serve` yourself", err)
	}
	serve := exec.Command(self, append([]string{"serve", "--background"}, a.settings.Args()...)...)
	serve.Env = append(os.Environ(), a.settings.Env()...)
	lease, err := a.folder().Ensure(ctx, serve)
	if failed, ok := errors.AsType[*daemon.StartError](err); ok {
		failed.Output = strings.TrimPrefix(failed.Output, notePrefix)
		if failed.Code == exitUsage {
			return usageError{failed}
		}
	}
	if err != nil {
		return err
	}
	c.adopt(lease)
	if err := a.adoptStore(ctx, c); err != nil {
		return err
	}
	if lease.Started {
		a.notef("started an engine in the background, Web UI at %s (it exits when idle, or at `dormouse stop`)", c.UIURL)
		a.warnOfSandbox()
		return nil
	}
	return a.checkRunningWorker(lease.State)
}

func (a *cli) findEngine(ctx context.Context, c *connection) error {
	if a.settings.Address != "" {
		return nil
	}
	lease, err := a.folder().Find(ctx)
	if errors.Is(err, daemon.ErrNoEngine) {
		return nil
	} else if err != nil {
		return err
	}
	c.adopt(lease)
	if err := a.adoptStore(ctx, c); err != nil {
		return err
	}
	return a.checkRunningEngine(lease.State)
}

// adopt takes the running engine's word for where things are.
func (c *connection) adopt(lease *daemon.Lease) {
	c.closers = append(c.closers, lease.Close)
	c.Address, c.UIURL, c.Model, c.Started = lease.Address, lease.UIURL, lease.Model, lease.Started
	c.settings = lease.Settings
	c.Namespace = cmp.Or(lease.Settings["namespace"], c.Namespace)
	c.TaskQueue = cmp.Or(lease.Settings["task-queue"], c.TaskQueue)
}

func (a *cli) dialEngine(ctx context.Context, c *connection) (err error) {
	if c.Address == "" {
		return nil
	}
	if c.Temporal, err = a.dial(ctx, c.Address, c.Namespace); err == nil {
		c.closers = append(c.closers, func() error { c.Temporal.Close(); return nil })
	}
	return err
}
