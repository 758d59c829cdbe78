package testenv

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/engine/daemon"
)

// Silent is a logger for a Temporal client, whose own writes to standard output.
var Silent = slog.New(slog.DiscardHandler)

// Options say how to start an engine. The zero value gives the defaults.
type Options struct {
	Args   []string // more flags for serve
	Env    []string // more variables, each KEY=value
	Config string   // the config file's YAML
}

// Engine is `dormouse serve` in a process of its own, with its own ports and data folder.
type Engine struct {
	Address string
	UIURL   string
	// ConsoleURL has no last slash. The whole HTTP API is under it at /v1, and needs no token.
	ConsoleURL string
	DataDir    string
	// Env makes a command given to [Run] or [Start] use this engine.
	Env Env
	// Process is the current serve. Restart replaces it.
	Process *Process

	binary string
	args   []string
}

// Serve starts an engine, waits until it is ready, and closes it when the test ends.
func Serve(t testing.TB, opts Options) *Engine {
	t.Helper()
	Binary(t)
	e, err := StartEngine(opts)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, e.Close())
		if t.Failed() {
			t.Log(e.Process)
		}
	})
	return e
}

// StartEngine is [Serve] for TestMain, examples and benchmarks. The caller closes the engine.
func StartEngine(opts Options) (*Engine, error) {
	binary, err := Build()
	if err != nil {
		return nil, err
	}
	env, err := newEnv()
	if err != nil {
		return nil, err
	}
	env = env.With(opts.Env...)
	e := &Engine{
		Address: env.Address(), UIURL: env.UIURL(), DataDir: env.DataDir(), Env: env,
		binary: binary, args: append([]string{"serve"}, opts.Args...),
	}
	err = env.writeConfig(opts.Config)
	if err == nil {
		err = e.Restart()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Kill is kill -9. It returns when the process is gone.
func (e *Engine) Kill() { e.Process.Kill() }

// Stop ends the engine gracefully, if it runs, and keeps its data folder.
func (e *Engine) Stop() error {
	if e.Process == nil || e.Process.cmd.Process.Signal(syscall.SIGTERM) != nil {
		return nil // Only a process that has ended refuses the signal.
	}
	defer e.Process.Kill()
	return e.Process.succeed()
}

// Restart stops the engine, if it runs, and starts it on the same ports and data folder.
func (e *Engine) Restart() error {
	if err := e.Stop(); err != nil {
		return err
	}
	p, err := spawn(e.binary, e.Env, e.args...)
	if err != nil {
		return err
	}
	e.Process = p
	if err := p.await("ready", &p.stdout); err != nil {
		return err
	}
	running, err := daemon.Folder(e.DataDir).Find(context.Background())
	if err != nil {
		return err
	}
	e.ConsoleURL = running.ConsoleURL
	return running.Close()
}

// Close stops the engine and removes its data folder.
func (e *Engine) Close() error { return errors.Join(e.Stop(), e.Env.discard(e.binary)) }
