// Package demo stages the tour of `dormouse demo`: an agent computes, sleeps, loses every process, wakes
// and answers. It keeps out of the way of the user's own data and engine, and prints nothing.
package demo

import (
	"context"
	_ "embed" // for the script
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
)

//go:embed demo.yaml
var script []byte

const (
	prompt = "Find the primes below a million, and tell me how many there are. " +
		"Then wait until I wake you with a question about them."
	question = "What is the 10,000th prime?"
	// The tour lets a wait of up to shortWait run out, and wakes the agent from a longer one.
	shortWait = 10 * time.Second
)

// A Tour is one run of the demo.
type Tour struct {
	App *app.App
	// Narrate tells the user what is going on.
	Narrate func(format string, args ...any)

	// Conn and Turn are set by [Tour.Start], and replaced by [Tour.Crash].
	Conn *app.Conn
	Turn *starter.Turn

	scratch string
}

// OwnsFolder reports whether the data folder is the tour's own, so that nobody else's work is in it.
func (t *Tour) OwnsFolder() bool { return t.App.Settings.DataDir == t.scratch }

// Start fills in the settings that the user did not give, through their flags, and starts the agent's turn.
// The session has the given name only in a data folder of the user's. Call [Tour.Close] even if Start fails.
func (t *Tour) Start(ctx context.Context, flags *pflag.FlagSet, session string) (err error) {
	t.scratch, err = os.MkdirTemp("", "dormouse-demo-")
	if err != nil {
		return err
	}
	if err := t.configure(flags); err != nil {
		return err
	}
	if t.OwnsFolder() {
		session = "demo"
	}
	if python := t.App.CheckPython(ctx); python.Status == app.CheckFail {
		return app.Invalidf("%s", python.Detail)
	}
	if _, err := t.App.PickModel(ctx, app.LocalFlags{}); err != nil { // Setting a local model up takes too long to be quiet about.
		return err
	}
	in := api.TurnInput{Prompt: prompt, Nudge: true}
	t.Conn, err = t.App.Quiet().ConnectFor(ctx, session, app.LocalFlags{}, &in)
	if err != nil {
		return err
	}
	t.Turn, err = t.Conn.Starter().Start(ctx, session, in)
	return err
}

func (t *Tour) configure(flags *pflag.FlagSet) error {
	s := t.App.Settings
	if s.Address != "" {
		return app.Invalidf("the demo runs an engine of its own: drop %s", s.Source("address"))
	}
	values := map[string]string{}
	// An engine serves all of a folder's sessions, and the user's own need their profiles and webhooks.
	alone := !s.Given("data-dir") || s.Store.Absent()
	if alone {
		values["for-demo"] = "true"
	}
	if !s.Given("data-dir") {
		values["data-dir"] = t.scratch
		values["store"] = filepath.Join(t.scratch, "store.db")
		for name, port := range map[string]int{"port": s.Port, "ui-port": s.UIPort} {
			if !s.GivenAsFlag(name) && !app.PortFree(port) {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				if err != nil {
					return err
				}
				defer listener.Close() // It stays open until both ports are picked, so that they differ.
				_, values[name], _ = net.SplitHostPort(listener.Addr().String())
			}
		}
	}
	if s.GivenAsFlag("model") {
		t.Narrate("The model is %s.", s.Model)
	} else {
		t.Narrate("This demo's model is scripted: its replies are read from a file. Temporal, Python and the sleep are real.")
		t.Narrate("For a real model: dormouse demo --model ollama/qwen3")
		path := filepath.Join(t.scratch, "demo.yaml")
		if err := os.WriteFile(path, script, 0o600); err != nil {
			return err
		}
		values["model"] = "scripted/" + path
		if alone && t.lacksSandbox() { // No cells but the script's can run on this engine.
			t.Narrate("This system has no sandbox, so the demo's own cells run unconfined. Other commands need --sandbox off.")
			values["sandbox"] = "off"
		}
	}
	for name, value := range values {
		if err := flags.Set(name, value); err != nil {
			return err
		}
	}
	return s.Load(flags)
}

// lacksSandbox reports whether this system cannot confine cells, and no flag insists that it must.
func (t *Tour) lacksSandbox() bool {
	_, err := t.App.CheckSandbox()
	refusal, ok := errors.AsType[*kernel.SandboxError](err)
	return ok && refusal.Unavailable && !t.App.Settings.GivenAsFlag("sandbox")
}

// Follow shows the turn until it ends, or until the agent goes into a long sleep.
func (t *Tour) Follow(ctx context.Context, show func(starter.Update)) (result api.TurnResult, asleep bool, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	result, err = t.Turn.Follow(ctx, func(update starter.Update) {
		show(update)
		if wait, _ := sessions.SleepChange(update); wait != nil && (wait.Until.IsZero() || time.Until(wait.Until) > shortWait) {
			asleep = true
			stop()
		}
	})
	return result, asleep, err
}

// Crash kills every process that the sleeping agent has, and starts a new engine. The turn is then followed
// from the event after the one whose Seq is seen.
func (t *Tour) Crash(ctx context.Context, seen int64) error {
	for { // The workflow goes to sleep only once the snapshot is saved.
		state, err := t.Turn.State(ctx)
		if err != nil {
			return err
		}
		if state.Status != api.StatusRunning {
			break
		}
	}
	t.Conn.Close()
	engine, err := t.App.Folder().Kill(ctx)
	if err != nil {
		return err
	}
	if err := t.App.EndKernels(ctx, (*kernel.Workbench).Shutdown); err != nil {
		return err
	}
	t.Narrate("The agent is asleep, so the demo pulls the plug: kill -9 of Temporal and the worker (pid %d), and of Python.", engine.PID)
	conn, err := t.App.Quiet().Connect(ctx)
	if err != nil {
		return err
	}
	t.Conn = conn
	t.Narrate("A new engine is up. The variables will come back from a snapshot, in a new Python process.")
	turn, err := conn.Starter().Attach(ctx, t.Turn.Session())
	if err != nil {
		return err
	}
	t.Turn = turn.After(seen)
	return nil
}

// Wake sends the agent the question that it waits for.
func (t *Tour) Wake(ctx context.Context) error {
	t.Narrate("The demo now runs: dormouse wake %s %s", t.Turn.Session(), phrase.Quote(question))
	_, err := t.Conn.Starter().Wake(ctx, t.Turn.Session(), api.Wake{Text: question})
	return err
}

// Close stops the engine if the tour started it, and deletes the scratch folder.
func (t *Tour) Close(ctx context.Context) error {
	return errors.Join(t.stopEngine(ctx), os.RemoveAll(t.scratch))
}

func (t *Tour) stopEngine(ctx context.Context) error {
	if t.Conn == nil {
		return nil
	}
	t.Conn.Close()
	if !t.Conn.Started {
		return nil
	}
	_, err := t.App.Folder().Stop(ctx)
	if errors.Is(err, daemon.ErrNoEngine) { // Ctrl-C came between the crash and the new engine.
		err = nil
	}
	if t.OwnsFolder() {
		err = errors.Join(err, t.App.EndKernels(ctx, (*kernel.Workbench).Shutdown))
	}
	return err
}
