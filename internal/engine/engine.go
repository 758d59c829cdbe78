// Package engine runs the real Temporal server and its Web UI in this process, on one SQLite file,
// on loopback.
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
	"syscall"
	"time"

	"go.temporal.io/server/temporal"
)

const (
	loopback = "127.0.0.1"
	// stopTimeout bounds Stop. Giving up is safe: all that the server has accepted is on disk.
	stopTimeout = 10 * time.Second
)

// Config says how to run an engine.
type Config struct {
	// DataDir holds the database. It must exist, and the caller must have it to itself.
	DataDir string
	// Port and UIPort are where Temporal and its Web UI listen.
	Port, UIPort int
	// Namespace is created if it is missing.
	Namespace string
	// Overrides are Temporal dynamic config values, by key. They beat the engine's own tuning.
	Overrides map[string]any
	// Logger gets the server's errors. In normal life there are none.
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
	log    *serverLog
}

// Start returns once Temporal and the Web UI both listen.
func Start(ctx context.Context, cfg Config) (*Engine, error) {
	dynamic, err := dynamicConfig(cfg.Overrides)
	if err != nil {
		return nil, err
	}
	uiListener, err := listen(cfg)
	if err != nil {
		return nil, err
	}
	e := &Engine{log: newServerLog(cfg.Logger)}
	err = e.await(ctx, func() error {
		file := filepath.Join(cfg.DataDir, databaseFile)
		db, err := openDatabase(ctx, file, cfg.Namespace)
		if err != nil {
			return err
		}
		synced := &barrier{sync: func() error { return syncLog(file, e.log.fail) }}
		if e.server, err = newServer(cfg.Port, db, synced, dynamic, e.log); err != nil {
			return fmt.Errorf("set up Temporal: %w", err)
		}
		if err := e.server.Start(); err != nil {
			return fmt.Errorf("start Temporal: %w", err)
		}
		// Only now: the UI dials at once, and would back off from a server that was not there yet.
		if e.ui, err = newWebUI(cfg); err != nil {
			return errors.Join(fmt.Errorf("set up the Web UI: %w", err), e.server.Stop())
		}
		return nil
	})
	if err != nil {
		uiListener.Close()
		return nil, err
	}
	go func() { e.log.fail(e.ui.serve(uiListener)) }()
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
	e.log.mute() // The services complain of each other's going.
	ctx, cancel := context.WithTimeoutCause(context.Background(), stopTimeout, errors.New("gave up waiting for Temporal to stop"))
	defer cancel()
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

// listen returns the Web UI's listener. The server insists on opening its own, so its port is only
// tried here, where a refusal can still be explained.
func listen(cfg Config) (net.Listener, error) {
	if cfg.Port == cfg.UIPort {
		return nil, fmt.Errorf("--port and --ui-port are both %d: give each its own", cfg.Port)
	}
	trial, err := listenOn(cfg.Port, "--port")
	if err != nil {
		return nil, err
	}
	defer trial.Close()
	return listenOn(cfg.UIPort, "--ui-port")
}

func listenOn(port int, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", hostPort(port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is taken by another program: choose another with %s", port, flag)
	case err != nil:
		return nil, fmt.Errorf("%w: choose another port with %s", err, flag)
	}
	return listener, nil
}

func hostPort(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
