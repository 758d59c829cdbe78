package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app/demo"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/server/link"
)

func demoCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Take a tour that needs no model and no set-up",
		Long: `Watch an agent compute in Python, sleep on a durable timer, lose every process, wake and answer.
The model is scripted unless you give --model, and everything else is real. The demo leaves nothing
running. It uses a scratch data folder unless you name one, and then it leaves the crash out.
Where there is no sandbox, as on macOS, its scripted cells run unconfined.`,
		Example:     "  dormouse demo\n  dormouse demo --model ollama/qwen3",
		Annotations: about{namesEngine | takesModel, "as `run`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE:        func(cmd *cobra.Command, _ []string) error { return sessions.Explain("demo", runDemo(cmd, c)) },
	}
}

func runDemo(cmd *cobra.Command, c *cli) (err error) {
	if !c.settings.JSON { // The tour is this command's result, so a pipe gets all of it.
		defer func(stderr io.Writer) { c.stderr = stderr }(c.stderr)
		c.stderr = c.stdout
	}
	ctx := cmd.Context()
	tour := &demo.Tour{App: c.app, Narrate: func(format string, args ...any) { render.Note(c.stderr, format, args...) }}
	defer func() { err = errors.Join(err, tour.Close(context.WithoutCancel(ctx))) }()
	if err := tour.Start(ctx, cmd.Flags(), newName("demo")); err != nil {
		return err
	}
	f := newFollower(c, tour.Conn)
	f.view.Steps.HideSpeech = false
	f.announce(tour.Turn)
	fmt.Fprintln(c.stderr)
	if err := showTour(ctx, f, tour); err != nil {
		return err
	}
	if c.atKeyboard() && render.IsTerminal(c.stderr) && tour.Conn.Started {
		fmt.Fprintf(c.stderr, "\nRead the session in the console, and each step in the Temporal Web UI:\n  %s\n  %s\nPress Enter to end the demo. ",
			link.Session(tour.Conn.Engine.ConsoleURL, tour.Turn.Session()), tour.Conn.TimelineURL(tour.Turn.Session(), tour.Turn.RunID()))
		waitForEnter(ctx, c.stdin)
	}
	return nil
}

// showTour follows the demo's turn, and plays both the crash and the user who wakes the agent. It cancels a
// turn that goes into a long sleep a second time, as that of a real model may.
func showTour(ctx context.Context, f follower, tour *demo.Tour) error {
	for woken := false; ; woken = true {
		result, asleep, err := tour.Follow(ctx, f.view.Show)
		if ctx.Err() != nil || asleep && woken {
			_, err := f.cancel(context.WithoutCancel(ctx), tour.Turn)
			return err
		}
		if !asleep {
			return f.view.Finish(result, err)
		}
		f.view.Pause()
		fmt.Fprintln(f.stderr)
		if tour.OwnsFolder() {
			if err := tour.Crash(ctx, f.view.Seen); err != nil {
				return err
			}
		}
		if err := tour.Wake(ctx); err != nil {
			return err
		}
	}
}

func waitForEnter(ctx context.Context, keyboard io.Reader) {
	ctx, pressed := context.WithCancel(ctx)
	go func() {
		defer pressed()
		_, _ = bufio.NewReader(keyboard).ReadString('\n')
	}()
	<-ctx.Done()
}
