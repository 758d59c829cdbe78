package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) chatCommand() *cobra.Command {
	var flags turnFlags
	cmd := &cobra.Command{
		Use:   "chat",
		Short: "Talk with an agent, turn after turn",
		Long: "Talk with an agent. Each line of standard input is a prompt, and one that is typed while the\n" +
			"agent sleeps wakes it. Ctrl-D leaves, and the session stays. With --json, each turn prints a document.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.complete(cmd); err != nil {
				return err
			}
			flags.input.Nudge = !flags.input.NoNudge
			c, err := a.connectFor(cmd.Context(), flags.session, flags.local, &flags.input)
			if err != nil {
				return err
			}
			defer c.Close()
			return blame(flags.session, a.newChat(c, flags).talk(cmd.Context()))
		},
	}
	a.bindTurnFlags(cmd, &flags)
	return cmd
}

type chat struct {
	*view
	turnFlags
	conn *connection
	// typed means that a person is at the keyboard.
	typed bool
	// lines closes at the end of input, and then readErr is set.
	lines   chan string
	readErr error
}

func (a *cli) newChat(c *connection, flags turnFlags) *chat {
	keyboard, _ := a.stdin.(*os.File)
	ch := &chat{view: a.newView(), turnFlags: flags, conn: c, typed: render.IsTerminal(keyboard), lines: make(chan string)}
	ch.steps.HidePrompts, ch.wantsOutput = ch.typed, flags.input.ResultSchema != ""
	go ch.read(a.stdin)
	return ch
}

func (ch *chat) read(input io.Reader) {
	defer close(ch.lines)
	switch err := ch.readLines(input); {
	case errors.Is(err, bufio.ErrTooLong):
		ch.readErr = usagef("a line of standard input is over the limit of %d MiB: send less, or hand it in with --file", limits.MaxTextBytes>>20)
	case err != nil:
		ch.readErr = usagef("standard input: %w", err)
	}
}

func (ch *chat) readLines(input io.Reader) (err error) {
	if !ch.typed { // A decoder would hold back a short first line, in case it is a byte order mark.
		if input, err = ch.settings.Encoding.NewReader(input); err != nil {
			return err
		}
	}
	scanner := bufio.NewScanner(input)
	scanner.Buffer(nil, limits.MaxTextBytes)
	for scanner.Scan() && scanner.Err() == nil { // After an error comes only the start of the bad line.
		line, err := ch.settings.Encoding.Argument(strings.TrimSpace(scanner.Text()))
		if err != nil {
			ch.notef("that was not sent: %v", err)
		}
		if line != "" {
			ch.lines <- line
		} else {
			ch.invite()
		}
	}
	return scanner.Err()
}

func (ch *chat) invite() {
	if ch.typed {
		fmt.Fprint(ch.stderr, "\n     you > ")
	}
}

// endLine ends the invitation's line, which Ctrl-C and Ctrl-D leave open.
func (ch *chat) endLine() {
	if ch.typed {
		fmt.Fprintln(ch.stderr)
	}
}

// errLeftAsleep means that the input ended while the agent slept.
var errLeftAsleep = errors.New("the agent is asleep, and stays so")

// talk returns the error of the last turn, if that one did not complete.
func (ch *chat) talk(ctx context.Context) (last error) {
	render.Note(ch.stderr, "session %s · to come back: dormouse chat --session %s", ch.session, render.Quote(ch.session))
	for {
		ch.invite()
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
				ch.notef("%v", last)
			}
			switch last = ch.converse(ctx, line); {
			case errors.Is(last, errLeftAsleep):
				ch.endLine()
				render.Note(ch.stderr, "%v · to wake it: dormouse wake %s", last, render.Quote(ch.session))
				return ch.readErr
			case ctx.Err() != nil || errors.Is(blame(ch.session, last), starter.ErrInvalid):
				return last
			case last != nil && ch.typed:
				ch.notef("%v", last)
				last = nil
			}
		}
	}
}

// converse sees one turn through, and hands it each line that comes while it sleeps.
func (ch *chat) converse(ctx context.Context, line string) error {
	for {
		ch.input.Prompt = line
		turn, err := ch.start(ctx, ch.conn)
		if err != nil {
			return err
		}
		if ch.seen > 0 {
			turn = turn.After(ch.seen)
		}
		result, next, err := ch.follow(ctx, turn)
		switch {
		case ctx.Err() != nil:
			return ch.interrupt(context.WithoutCancel(ctx), ch.conn, turn, ch.view)
		case next != "":
			line = next
		case errors.Is(err, context.Canceled):
			ch.pause()
			return errLeftAsleep
		default:
			return ch.finish(result, err)
		}
	}
}

// follow shows the turn until it ends, or until a line or the end of input comes while it sleeps.
func (ch *chat) follow(ctx context.Context, turn *starter.Turn) (result api.TurnResult, line string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	sleeps, done := make(chan *store.Wait), make(chan struct{})
	go func() {
		defer close(done)
		result, err = ch.watch(ctx, ch.conn, turn, func(update starter.Update) {
			ch.show(update)
			if wait, changed := sleepChange(update); changed {
				select {
				case sleeps <- wait:
				case <-ctx.Done():
				}
			}
		})
	}()
	line = ch.listen(sleeps, done)
	cancel()
	<-done
	return result, line, err
}

// listen reads input only while the agent sleeps, so that piped lines do not run together.
func (ch *chat) listen(sleeps <-chan *store.Wait, done <-chan struct{}) string {
	var wait *store.Wait
	var lines <-chan string
	for {
		select {
		case <-done:
			return ""
		case wait = <-sleeps:
			if lines = nil; wait != nil {
				lines = ch.lines
				ch.invite()
			}
		case line, ok := <-lines:
			if ok || ch.typed || wait.Until.IsZero() {
				return line
			}
			lines = nil // Piped input has ended, and the timer will bring the answer.
		}
	}
}

// sleepChange reports whether an update put the agent to sleep, with its wait, or woke it.
func sleepChange(update starter.Update) (wait *store.Wait, changed bool) {
	if update.Event == nil {
		return nil, false
	}
	switch body := update.Event.Body.(type) {
	case store.ToolResult:
		return body.Wait, body.Wait != nil
	case store.UserMessage:
		return nil, true
	}
	return nil, false
}
