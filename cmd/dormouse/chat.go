package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

type chatCmd struct {
	follower
	turnFlags
	drafts bool
	// typed says that a person is at the keyboard.
	typed bool
	// lines closes at the end of input, and then readErr is set.
	lines   chan string
	readErr error
}

func chatCommand(c *cli) *cobra.Command {
	chat := &chatCmd{follower: follower{cli: c}, lines: make(chan string)}
	cmd := &cobra.Command{
		Use:   "chat",
		Short: "Talk with an agent, turn after turn",
		Long: `Talk with an agent. Each line of standard input is a prompt, and one that is typed while the agent
sleeps wakes it. Ctrl-D leaves, and the session stays. Files go with the first line, and --nudge is
on unless you turn it off.`,
		Example:     "  dormouse chat --session alice --model ollama/qwen3",
		Annotations: about{startsEngine | takesModel | takesEncoding, "as `run`, once for each turn"}.annotations(),
		Args:        cobra.NoArgs,
		RunE:        chat.run,
	}
	cmd.Flags().BoolVar(&chat.drafts, "drafts", false, "show speech as the model writes it, marked as a draft; not if its profile reviews speech")
	chat.bind(c, cmd)
	return cmd
}

func (ch *chatCmd) run(cmd *cobra.Command, _ []string) error {
	if err := ch.check(ch.app, cmd); err != nil {
		return err
	}
	ch.input.Nudge = !ch.input.NoNudge
	conn, err := ch.app.ConnectFor(cmd.Context(), ch.session, ch.local, &ch.input)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch.typed = ch.atKeyboard()
	ch.follower = newFollower(ch.cli, conn)
	ch.view.Steps.HidePrompts = ch.typed
	ch.view.WantsOutput = ch.input.ResultSchema != ""
	go ch.read()
	return ch.talk(cmd.Context())
}

func (ch *chatCmd) read() {
	defer close(ch.lines)
	switch err := ch.readLines(ch.stdin); {
	case errors.Is(err, bufio.ErrTooLong):
		ch.readErr = app.Invalidf("a line of standard input is over the limit of %d MiB: send less, or hand it in with --file", limits.MaxTextBytes>>20)
	case err != nil:
		ch.readErr = app.Invalidf("standard input: %w", err)
	}
}

func (ch *chatCmd) readLines(input io.Reader) (err error) {
	if !ch.typed { // A decoder would keep a short first line waiting, in case it is a byte order mark.
		input, err = ch.settings.Encoding.NewReader(input)
		if err != nil {
			return err
		}
	}
	scanner := bufio.NewScanner(input)
	scanner.Buffer(nil, limits.MaxTextBytes)
	for scanner.Scan() && scanner.Err() == nil { // After an error comes only the start of the bad line.
		line, err := ch.settings.Encoding.Argument(strings.TrimSpace(scanner.Text()))
		if err != nil {
			ch.app.Notef("that was not sent: %v", err)
		}
		if line != "" {
			ch.lines <- line
		} else {
			ch.askForLine()
		}
	}
	return scanner.Err()
}

func (ch *chatCmd) askForLine() {
	if ch.typed {
		fmt.Fprint(ch.stderr, "\n     you > ")
	}
}

// endLine ends the line of [chatCmd.askForLine], which Ctrl-C and Ctrl-D leave open.
func (ch *chatCmd) endLine() {
	if ch.typed {
		fmt.Fprintln(ch.stderr)
	}
}

// errLeftAsleep means that the input ended while the agent slept.
var errLeftAsleep = errors.New("the agent is asleep, and stays so")

// talk runs a turn for each line. It returns the error of the last turn, if that one did not complete.
func (ch *chatCmd) talk(ctx context.Context) (last error) {
	render.Note(ch.stderr, "session %s · to come back: dormouse chat --session %s", ch.session, phrase.Quote(ch.session))
	for {
		ch.askForLine()
		select {
		case <-ctx.Done():
			ch.endLine()
			return nil
		case line, ok := <-ch.lines:
			if !ok {
				ch.endLine()
				return errors.Join(last, ch.readErr)
			}
			if last != nil && !ch.typed {
				ch.app.Notef("%v", last)
			}
			last = sessions.Explain(ch.session, ch.runTurn(ctx, line))
			switch {
			case errors.Is(last, errLeftAsleep):
				ch.endLine()
				render.Note(ch.stderr, "%v · to wake it: dormouse wake %s", last, phrase.Quote(ch.session))
				return ch.readErr
			case ctx.Err() != nil || errors.Is(last, starter.ErrInvalid):
				return last
			case last != nil && ch.typed:
				ch.app.Notef("%v", last)
				last = nil
			}
		}
	}
}

// runTurn sees one turn through, and hands it each line that comes while it sleeps.
func (ch *chatCmd) runTurn(ctx context.Context, line string) error {
	for {
		ch.input.Prompt = line
		turn, err := ch.start(ctx, ch.app, ch.conn)
		if err != nil {
			return err
		}
		if ch.drafts {
			turn = turn.WithDrafts()
		}
		if ch.view.Seen > 0 {
			turn = turn.After(ch.view.Seen)
		}
		result, next, err := ch.follow(ctx, turn)
		switch {
		case ctx.Err() != nil:
			_, err := ch.interrupt(ctx, turn)
			return err
		case next != "":
			line = next
		case errors.Is(err, context.Canceled):
			ch.view.Pause()
			return errLeftAsleep
		default:
			return ch.view.Finish(result, err)
		}
	}
}

// A sleepWatcher shows a turn, and tells when its agent falls asleep, or with nil when it wakes.
type sleepWatcher struct {
	*render.Turn
	changed func(*store.Wait)
}

func (w sleepWatcher) Show(update starter.Update) {
	w.Turn.Show(update)
	if wait, changed := sessions.SleepChange(update); changed {
		w.changed(wait)
	}
}

// follow shows the turn until it ends, or until a line or the end of input comes while it sleeps.
func (ch *chatCmd) follow(ctx context.Context, turn *starter.Turn) (result api.TurnResult, line string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	sleeps, done := make(chan *store.Wait), make(chan struct{})
	go func() {
		defer close(done)
		result, err = ch.conn.Sessions().Follow(ctx, turn, sleepWatcher{ch.view, func(wait *store.Wait) {
			select {
			case sleeps <- wait:
			case <-ctx.Done():
			}
		}})
	}()
	line = ch.readWhileAsleep(sleeps, done)
	cancel()
	<-done
	return result, line, err
}

// readWhileAsleep takes a line only while the agent sleeps, so that piped lines do not run together.
func (ch *chatCmd) readWhileAsleep(sleeps <-chan *store.Wait, done <-chan struct{}) string {
	var wait *store.Wait
	var lines <-chan string
	for {
		select {
		case <-done:
			return ""
		case wait = <-sleeps:
			lines = nil
			if wait != nil {
				lines = ch.lines
				ch.askForLine()
			}
		case line, ok := <-lines:
			if ok || ch.typed || wait.Until.IsZero() && !wait.ForJobs {
				return line
			}
			lines = nil // Piped input has ended, and the timer or the job will bring the answer.
		}
	}
}
