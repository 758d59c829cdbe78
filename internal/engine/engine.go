// Package engine runs the real Temporal server and its Web UI in this process, on one SQLite file,
// on ports of loopback that are closed to other users.
//
// It is the only package that imports the server, and only cmd/dormouse imports it.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"time"

	"go.temporal.io/server/temporal"

	"github.com/dormouse/dormouse/internal/engine/loopback"
)

const (
	host = "127.0.0.1"
	// stopTimeout bounds Stop. Giving up is safe: all that the server has accepted is on disk.
	stopTimeout = 10 * time.Second
)

// Config says how to run an engine.
type Config struct {
	// DataDir holds the database. It must exist, and the caller must have it to itself.
	DataDir string
	// Port and UIPort are where Temporal and its Web UI listen.
	Port, UIPort int
	// Users may connect to the engine's ports.
	Users loopback.Users
	// ConsolePage, if set, returns the console's page for a workflow, or "" if it has none. The Web UI links to it.
	ConsolePage func(workflowType, id string) string
	// Namespace is created if it is missing.
	Namespace string
	// Overrides are Temporal dynamic config values, by key. They beat the engine's own tuning.
	Overrides map[string]any
	// Logger gets the server's errors. When all is well there are none.
	Logger *slog.Logger
}

// Address is where Temporal clients connect.
func (c Config) Address() string { return hostPort(c.Port) }

// UIURL is the Web UI's home page.
func (c Config) UIURL() string { return "http://" + hostPort(c.UIPort) }

// Engine is a running server and Web UI.
type Engine struct {
	server temporal.Server
	ui     *webUI
	ports  listeners
	log    *serverLog
}

// Start returns once Temporal and the Web UI both listen.
func Start(ctx context.Context, cfg Config) (*Engine, error) {
	dynamic, err := dynamicConfig(cfg.Overrides)
	if err != nil {
		return nil, err
	}
	ports, err := listen(cfg)
	if err != nil {
		return nil, err
	}
	e := &Engine{ports: ports, log: newServerLog(cfg.Logger)}
	err = e.await(ctx, func() error {
		file := filepath.Join(cfg.DataDir, databaseFile)
		db, err := openDatabase(ctx, file, cfg.Namespace)
		if err != nil {
			return err
		}
		synced := &barrier{sync: func() error { return syncLog(file, e.log.fail) }}
		e.server, err = newServer(ports, db, synced, dynamic, e.log)
		if err != nil {
			return fmt.Errorf("set up Temporal: %w", err)
		}
		if err := e.server.Start(); err != nil {
			return fmt.Errorf("start Temporal: %w", err)
		}
		// The UI comes second because it dials at once, and would back off from a server that was not there yet.
		e.ui, err = newWebUI(cfg)
		if err != nil {
			return errors.Join(fmt.Errorf("set up the Web UI: %w", err), e.server.Stop())
		}
		return nil
	})
	if err != nil {
		ports.close()
		return nil, err
	}
	go func() { e.log.fail(e.ui.serve(ports[webUIService])) }()
	return e, nil
}

// Wait returns nil when ctx ends, or an error if the engine breaks beyond repair before that.
func (e *Engine) Wait(ctx context.Context) error {
	select {
	case err := <-e.log.fatal:
		return err
	case <-ctx.Done():
		return nil
	}
}

// LastVisit is when the Web UI last got a request.
func (e *Engine) LastVisit() time.Time { return time.Unix(0, e.ui.lastVisit.Load()) }

// Stop ends the engine. Stop its workers first.
func (e *Engine) Stop() error {
	e.log.mute() // Each service would log an error as another one stops.
	ctx, cancel := context.WithTimeoutCause(context.Background(), stopTimeout, errors.New("gave up waiting for Temporal to stop"))
	defer cancel()
	defer e.ports.close()
	return errors.Join(e.ui.close(), e.await(ctx, e.server.Stop))
}

// await runs server code, which takes no context and never returns from a fatal error.
func (e *Engine) await(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case err := <-e.log.fatal:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func hostPort(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
