package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const (
	demoPrompt = "Find the primes below a million, and tell me how many there are. " +
		"Then wait until I wake you with a question about them."
	demoQuestion = "What is the 10,000th prime?"
	// The demo lets a wait this short run out, and wakes the agent from a longer one.
	demoNap = 10 * time.Second
)

// tour follows the demo's turn, and plays both the crash and the user who wakes the agent.
type tour struct {
	*view
	conn *connection
	turn *starter.Turn
	// scratch means that the data folder is the demo's own, so nobody else's work is in it.
	scratch bool
}

func (a *cli) takeTour(ctx context.Context, session string, scratch bool) (err error) {
	in := api.TurnInput{Prompt: demoPrompt, Nudge: true}
	t := &tour{view: a.newView(), scratch: scratch}
	t.plain, t.steps.HideSpeech = false, false
	if _, err := a.app.PickModel(ctx, app.LocalFlags{}); err != nil { // Setting a local one up is too long to be quiet about.
		return err
	}
	if t.conn, err = a.quiet().connectFor(ctx, session, localFlags{}, &in); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.leaveNothing(context.WithoutCancel(ctx))) }()
	if t.turn, err = t.conn.starter().Start(ctx, session, in); err != nil {
		return err
	}
	a.announce(t.conn, t.turn)
	fmt.Fprintln(a.stderr)
	if err := t.guide(ctx); err != nil {
		return err
	}
	t.linger(ctx)
	return nil
}

func (t *tour) guide(ctx context.Context) error {
	for woken := false; ; woken = true {
		result, asleep, err := t.followToLongWait(ctx)
		if ctx.Err() != nil || asleep && woken {
			ctx = context.WithoutCancel(ctx)
			if err := t.turn.Cancel(ctx); err != nil {
				return err
			}
			return t.finish(t.turn.Follow(ctx, t.show))
		}
		if !asleep {
			return t.finish(result, err)
		}
		t.pause()
		fmt.Fprintln(t.stderr)
		if t.scratch {
			if err := t.crash(ctx); err != nil {
				return err
			}
		}
		render.Note(t.stderr, "The demo now runs: dormouse wake %s %s", t.turn.Session(), render.Quote(demoQuestion))
		if _, err := t.conn.starter().Wake(ctx, t.turn.Session(), api.Wake{Text: demoQuestion}); err != nil {
			return err
		}
	}
}

func (t *tour) followToLongWait(ctx context.Context) (result api.TurnResult, asleep bool, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	result, err = t.turn.Follow(ctx, func(update starter.Update) {
		t.show(update)
		if wait, _ := sleepChange(update); isLong(wait) {
			asleep = true
			stop()
		}
	})
	return result, asleep, err
}

func isLong(wait *store.Wait) bool {
	return wait != nil && (wait.Until.IsZero() || time.Until(wait.Until) > demoNap)
}

// crash kills every process that the sleeping agent has, and starts a new engine.
func (t *tour) crash(ctx context.Context) error {
	// The workflow goes to sleep only once the snapshot is saved.
	for state := (api.State{Status: api.StatusRunning}); state.Status == api.StatusRunning; {
		var err error
		if state, err = t.turn.State(ctx); err != nil {
			return err
		}
	}
	t.conn.Close()
	engine, err := t.folder().Kill(ctx)
	if err != nil {
		return err
	}
	if err := t.app.EndKernels(ctx, (*kernel.Workbench).Shutdown); err != nil {
		return err
	}
	render.Note(t.stderr, "The agent is asleep, so the demo pulls the plug: kill -9 of Temporal and the worker (pid %d), and of Python.", engine.PID)
	conn, err := t.quiet().connect(ctx)
	if err != nil {
		return err
	}
	t.conn = conn
	render.Note(t.stderr, "A new engine is up. The variables will come back from a snapshot, in a new Python process.")
	turn, err := conn.starter().Attach(ctx, t.turn.Session())
	if err == nil {
		t.turn = turn.After(t.seen)
	}
	return err
}

// linger keeps the Web UI up for as long as a person at the keyboard wants to look.
func (t *tour) linger(ctx context.Context) {
	if keyboard, _ := t.stdin.(*os.File); !render.IsTerminal(keyboard) || !render.IsTerminal(t.stderr) || !t.conn.Started {
		return
	}
	fmt.Fprintf(t.stderr, "\nRead each step in the Temporal Web UI:\n  %s\nPress Enter to end the demo. ", t.conn.pageOf(t.turn))
	pressed := make(chan struct{})
	go func() {
		defer close(pressed)
		_, _ = bufio.NewReader(t.stdin).ReadString('\n')
	}()
	select {
	case <-pressed:
	case <-ctx.Done():
	}
}

func (t *tour) leaveNothing(ctx context.Context) error {
	if t.conn.Close(); !t.conn.Started {
		return nil
	}
	_, err := t.folder().Stop(ctx)
	if errors.Is(err, daemon.ErrNoEngine) { // Ctrl-C came between the crash and the new engine.
		err = nil
	}
	if t.scratch {
		err = errors.Join(err, t.app.EndKernels(ctx, (*kernel.Workbench).Shutdown))
	}
	return err
}
