package main

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

//go:embed demo.yaml
var demoScript []byte

const (
	demoPrompt = "Find the primes below a million, and tell me how many there are. " +
		"Then wait until I wake you with a question about them."
	demoQuestion = "What is the 10,000th prime?"
	// The demo lets a wait this short run out, and wakes the agent from a longer one.
	demoNap = 10 * time.Second
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Take a tour that needs no model and no set-up",
		Long: "Watch an agent compute in Python, sleep on a durable timer, wake and answer. The model is\n" +
			"scripted unless you give --model; everything else is real. The demo uses a scratch data folder\n" +
			"unless you name one, and leaves nothing running.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return blame("demo", a.demo(cmd.Context(), cmd.Flags())) },
	}
}

func (a *app) demo(ctx context.Context, flags *pflag.FlagSet) (err error) {
	if !a.settings.JSON { // The tour is this command's result, so a pipe gets all of it.
		stderr := a.stderr
		a.stderr = a.stdout
		defer func() { a.stderr = stderr }()
	}
	scratch, err := os.MkdirTemp("", "dormouse-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	session, err := a.setUpDemo(flags, scratch)
	if err != nil {
		return err
	}
	if python := a.examinePython(ctx); python.Status == render.CheckFail {
		return usagef("%s", python.Detail)
	}

	in := api.TurnInput{Prompt: demoPrompt, Nudge: true}
	c, err := a.quiet().connectFor(ctx, session, &in)
	if err != nil {
		return err
	}
	defer func() {
		if c.Close(); c.Started {
			_, stopErr := a.folder().Stop(context.WithoutCancel(ctx))
			err = errors.Join(err, stopErr)
		}
	}()
	turn, err := c.starter().Start(ctx, session, in)
	if err != nil {
		return err
	}
	a.announce(c, turn)
	fmt.Fprintln(a.stderr)
	if err := a.guide(ctx, c, turn); err != nil {
		return err
	}
	a.linger(ctx, c, turn)
	return nil
}

// setUpDemo fills in the settings that the user did not give, so that the demo gets in the way of
// nothing. It returns the session's name.
func (a *app) setUpDemo(flags *pflag.FlagSet, scratch string) (session string, _ error) {
	if a.settings.Address != "" {
		return "", usagef("the demo runs an engine of its own: drop %s", a.settings.Source("address"))
	}
	session = newSessionName("demo")
	values := map[string]string{}
	if !a.settings.Given("data-dir") {
		session, values["data-dir"], values["store"] = "demo", scratch, filepath.Join(scratch, "store.db")
		for name, port := range map[string]int{"port": a.settings.Port, "ui-port": a.settings.UIPort} {
			if !a.settings.GivenAsFlag(name) && !portFree(port) {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				if err != nil {
					return "", err
				}
				defer listener.Close() // Held until both are picked, so that they differ.
				_, values[name], _ = net.SplitHostPort(listener.Addr().String())
			}
		}
	}
	if a.settings.GivenAsFlag("model") {
		render.Note(a.stderr, "The model is %s.", a.settings.Model)
	} else {
		render.Note(a.stderr, "This demo's model is scripted: its replies are read from a file. Temporal, Python and the sleep are real.")
		render.Note(a.stderr, "For a real model: dormouse demo --model ollama/qwen3")
		script := filepath.Join(scratch, "demo.yaml")
		if err := os.WriteFile(script, demoScript, 0o600); err != nil {
			return "", err
		}
		values["model"] = "scripted/" + script
	}
	for name, value := range values {
		if err := flags.Set(name, value); err != nil {
			return "", err
		}
	}
	return session, a.settings.Load(flags)
}

// guide follows the demo's turn, and plays the user who wakes it.
func (a *app) guide(ctx context.Context, c *connection, turn *starter.Turn) error {
	v := a.newView()
	v.plain, v.steps.HideSpeech = false, false
	question := demoQuestion
	for {
		result, asleep, err := followToLongWait(ctx, turn, v)
		if ctx.Err() != nil || asleep && question == "" {
			ctx = context.WithoutCancel(ctx)
			if err := turn.Cancel(ctx); err != nil {
				return err
			}
			return v.finish(turn.Follow(ctx, v.show))
		}
		if !asleep {
			return v.finish(result, err)
		}
		v.pause()
		fmt.Fprintln(a.stderr)
		render.Note(a.stderr, "The agent is asleep. The demo now runs: dormouse wake %s %s", turn.Session(), render.Quote(question))
		if _, err := c.starter().Wake(ctx, turn.Session(), api.Wake{Text: question}); err != nil {
			return err
		}
		question = ""
	}
}

func followToLongWait(ctx context.Context, turn *starter.Turn, v *view) (result api.TurnResult, asleep bool, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	result, err = turn.Follow(ctx, func(update starter.Update) {
		v.show(update)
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

// linger keeps the Web UI up for as long as a person at the keyboard wants to look.
func (a *app) linger(ctx context.Context, c *connection, turn *starter.Turn) {
	if keyboard, _ := a.stdin.(*os.File); !render.IsTerminal(keyboard) || !render.IsTerminal(a.stderr) || !c.Started {
		return
	}
	fmt.Fprintf(a.stderr, "\nRead each step in the Temporal Web UI:\n  %s\nPress Enter to end the demo. ", c.pageOf(turn))
	pressed := make(chan struct{})
	go func() {
		defer close(pressed)
		_, _ = bufio.NewReader(a.stdin).ReadString('\n')
	}()
	select {
	case <-pressed:
	case <-ctx.Done():
	}
}
