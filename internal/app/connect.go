package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A command reads these back from a background engine that did not start.
const (
	// NotePrefix begins each line that dormouse writes to standard error.
	NotePrefix = "dormouse: "
	// ExitInvalid is the exit status for an error that [Invalid] has marked.
	ExitInvalid = 2
)

// Conn is a connection to Temporal and the store. While it is open, a background engine does not exit.
type Conn struct {
	Temporal client.Client // nil if no engine runs and none was to be started
	Store    store.Store
	Location backend.Location // the store's

	Address   string // Temporal's, or "" if no engine runs
	Namespace string
	TaskQueue string

	// Engine is what the embedded engine says of itself. It is zero if none runs.
	Engine daemon.State
	// Started reports whether this connection started the engine.
	Started bool

	cleanups cleanups
}

// Starter returns a client for sessions and runs. Without an engine it can only read.
func (c *Conn) Starter() *starter.Client {
	return starter.New(c.Temporal, c.Store, starter.Options{TaskQueue: c.TaskQueue, Progress: true})
}

// Embedded reports whether the embedded engine runs.
func (c *Conn) Embedded() bool { return c.Engine.Settings != nil }

// Close may be called twice. Nothing that a command did depends on it, so it reports no error.
func (c *Conn) Close() { _ = c.cleanups.run() }

// Connect is for a command that needs a worker. Unless the settings name an outside Temporal, it finds
// the data folder's engine or starts one in the background.
func (a *App) Connect(ctx context.Context) (*Conn, error) {
	c, err := a.build(ctx, a.ensureEngine, a.dialEngine, a.createStore)
	if err == nil && !a.embedded() {
		a.warnOfPeers(ctx, c.Temporal, c.Store)
	}
	return c, err
}

// Look is for a command that needs no worker. It uses the engine if one runs, starts none, and creates
// no store and no data folder.
func (a *App) Look(ctx context.Context) (*Conn, error) {
	c, err := a.build(ctx, a.findEngine, a.dialEngine, a.peekStore)
	if err != nil || c.Temporal == nil {
		return c, err
	}
	if !a.embedded() {
		a.warnOfPeers(ctx, c.Temporal, c.Store)
	} else if err := a.checkEngineKeys(c.Engine); err != nil && !a.peersChecked {
		a.peersChecked = true
		a.Warnf("%v", err)
	}
	return c, nil
}

// Open is for a command that writes to the store and needs no worker. It starts no engine.
func (a *App) Open(ctx context.Context) (*Conn, error) {
	return a.build(ctx, a.findEngine, a.dialEngine, a.createStore)
}

// FindEngine learns the running engine's settings, if one runs, and with them where the store is.
// The connection has neither a Temporal client nor an open store.
func (a *App) FindEngine(ctx context.Context) (*Conn, error) { return a.build(ctx, a.findEngine) }

// PeekStore opens only the store that the settings name, and creates nothing. It never waits for an engine.
func (a *App) PeekStore(ctx context.Context) (*Conn, error) { return a.build(ctx, a.peekStore) }

// Reach is for a command that acts on a session's turn. It starts an engine only if the session exists
// and needsEngine says so.
func (a *App) Reach(ctx context.Context, session string, needsEngine func(store.Session) bool) (*Conn, error) {
	return a.connectIf(ctx, func(s store.Store) (bool, error) {
		row, err := s.Session(ctx, session)
		return err == nil && needsEngine(row), err
	})
}

// reachFollowUps is [App.Reach], but also starts an engine if the session has an open follow-up of one of
// these kinds. With no kinds, any counts.
func (a *App) reachFollowUps(ctx context.Context, session string, needsEngine func(store.Session) bool, kinds ...store.FollowUpKind) (*Conn, error) {
	return a.connectIf(ctx, func(s store.Store) (bool, error) {
		row, err := s.Session(ctx, session)
		switch {
		case err == nil && needsEngine(row):
			return true, nil
		case err != nil && !errors.Is(err, store.ErrNotFound), session == "":
			return false, err
		}
		open, err := s.FollowUps(ctx, store.FollowUpFilter{
			Session: session, Kinds: kinds, Stages: []store.Stage{store.StageFiled, store.StageStarted}, Limit: 1,
		})
		return len(open) > 0, err
	})
}

// ReachRun is for a command that acts on a chain's run. It starts an engine only if the run is going on.
func (a *App) ReachRun(ctx context.Context, id string) (*Conn, error) {
	return a.connectIf(ctx, func(s store.Store) (bool, error) {
		run, err := s.Run(ctx, store.RunKey{ID: id})
		return err == nil && run.Chain.Status == api.StatusRunning, err
	})
}

// connectIf is [App.Look], or [App.Connect] if no engine runs and what the store holds calls for one.
func (a *App) connectIf(ctx context.Context, needsEngine func(store.Store) (bool, error)) (*Conn, error) {
	c, err := a.Look(ctx)
	if err != nil || c.Temporal != nil {
		return c, err
	}
	needed, err := needsEngine(c.Store)
	if errors.Is(err, store.ErrNotFound) || err == nil && !needed {
		return c, nil
	}
	c.Close()
	if err != nil {
		return nil, err
	}
	return a.Connect(ctx)
}

func (a *App) newConn() *Conn {
	s := a.Settings
	return &Conn{Address: s.Address, Namespace: s.Namespace, TaskQueue: s.TaskQueue, Location: s.Store}
}

// build has each step fill in its share of a new connection.
func (a *App) build(ctx context.Context, steps ...func(context.Context, *Conn) error) (*Conn, error) {
	c := a.newConn()
	for _, step := range steps {
		if err := step(ctx, c); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (a *App) ensureEngine(ctx context.Context, c *Conn) error {
	if !a.embedded() {
		return a.checkNoWorkerFlags()
	}
	engine, err := a.startInBackground(ctx)
	if err != nil {
		return err
	}
	if err := a.adoptEngine(ctx, c, engine); err != nil {
		return err
	}
	if !engine.Started {
		return a.checkEngineWorker(engine.State)
	}
	a.Notef("started an engine in the background, console at %s, Web UI at %s (it exits when idle, or at `dormouse stop`)", engine.ConsoleURL, engine.UIURL)
	a.warnOfSandbox()
	return nil
}

// startInBackground runs this program again as `serve`, unless an engine runs already.
func (a *App) startInBackground(ctx context.Context) (*daemon.Handle, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("start the engine: %w: run `dormouse serve` yourself", err)
	}
	serve := exec.Command(self, append([]string{"serve", "--background"}, a.Settings.Args()...)...)
	serve.Env = append(os.Environ(), a.Settings.Env()...)
	engine, err := a.Folder().Ensure(ctx, serve)
	if failed, ok := errors.AsType[*daemon.StartError](err); ok {
		failed.Output = strings.TrimPrefix(failed.Output, NotePrefix)
		if failed.Code == ExitInvalid {
			return nil, Invalid(failed)
		}
	}
	return engine, err
}

func (a *App) findEngine(ctx context.Context, c *Conn) error {
	if !a.embedded() {
		return nil
	}
	engine, err := a.Folder().Find(ctx)
	if errors.Is(err, daemon.ErrNoEngine) {
		return nil
	} else if err != nil {
		return err
	}
	if err := a.adoptEngine(ctx, c, engine); err != nil {
		return err
	}
	return a.checkEngineSettings(engine.State)
}

// adoptEngine takes the running engine's address, namespace, task queue and store. A command that names
// a store keeps its own, which may differ from the engine's in credentials and options.
func (a *App) adoptEngine(ctx context.Context, c *Conn, engine *daemon.Handle) error {
	c.cleanups.add(engine.Close)
	a.awaitConfig(ctx, engine)
	c.Engine = engine.State
	c.Started = engine.Started
	c.Address = engine.Address
	c.Namespace = cmp.Or(engine.Settings["namespace"], c.Namespace)
	c.TaskQueue = cmp.Or(engine.Settings["task-queue"], c.TaskQueue)
	if a.Settings.Given("store") {
		return nil
	}
	c.Location = cmp.Or(backend.Location(engine.Settings["store"]), c.Location)
	if !c.Location.Remote() {
		return nil
	}
	whole, err := a.Folder().Secret(ctx) // The state file has the URL without its password.
	if err != nil {
		return fmt.Errorf("ask the running engine for the whole URL of %s: %w: give it with --store or DORMOUSE_STORE", c.Location, err)
	}
	c.Location = backend.Location(whole)
	return nil
}

func (a *App) dialEngine(ctx context.Context, c *Conn) error {
	if c.Address == "" {
		return nil
	}
	temporal, err := a.dial(ctx, c.Address, c.Namespace, "")
	if err != nil {
		return err
	}
	c.Temporal = temporal
	c.cleanups.addFunc(temporal.Close)
	return nil
}

func (a *App) createStore(ctx context.Context, c *Conn) error {
	if err := a.CheckNotMoved(c.Location); err != nil {
		return err
	}
	if err := a.Folder().Create(); err != nil {
		return err
	}
	return c.openStore(ctx)
}

// peekStore reads a store that was never made as an empty one, so that no command needs a case for it.
func (a *App) peekStore(ctx context.Context, c *Conn) error {
	if err := a.CheckNotMoved(c.Location); err != nil {
		return err
	}
	if c.Location.Absent() {
		scratch, err := os.MkdirTemp("", "dormouse-empty-")
		if err != nil {
			return err
		}
		c.cleanups.add(func() error { return os.RemoveAll(scratch) })
		c.Location = backend.Location(filepath.Join(scratch, "store.db"))
	}
	return c.openStore(ctx)
}

func (c *Conn) openStore(ctx context.Context) error {
	s, err := c.Location.Open(ctx)
	if err != nil {
		return err
	}
	c.Store = s
	c.cleanups.add(s.Close)
	return nil
}

// CheckNotMoved refuses the file that a migration left behind, unless the command line names it. A
// variable or the config file may date from before the move.
func (a *App) CheckNotMoved(location backend.Location) error {
	err := location.CheckNotMoved()
	if err != nil && a.Settings.GivenAsFlag("store") {
		a.Warnf("%v", err)
		return nil
	}
	return Invalid(err)
}
