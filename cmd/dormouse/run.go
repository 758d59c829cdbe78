package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/server/link"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// turnJSON is what --json prints for a turn that has ended.
const turnJSON = "the [turn's result](agents.md), with `error` if it failed or was cancelled"

type runCmd struct {
	*cli
	turnFlags
	detach bool
	out    string
}

func runCommand(c *cli) *cobra.Command {
	r := &runCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Run one turn of an agent",
		Long: `Run one turn of an agent, and follow it through its waits to its end. If the session has an open
turn, that turn gets the prompt and takes on the flags. With no PROMPT, an unfinished turn goes on.
A PROMPT of "-" is read from standard input.

Ctrl-C cancels a turn that is working. One that is asleep stays asleep.`,
		Example: `  dormouse run --model ollama/qwen3 "How many primes are below a million?"
  dormouse run --file sales.csv --out results "Chart the sales by month"
  dormouse run --session fix --dir . "Fix the failing test"
  dormouse run --session alice --detach "Check the build every hour until it is green"`,
		Annotations:       about{startsEngine | takesModel | takesEncoding, turnJSON + "; with `--detach`, as `wake`"}.annotations(),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           r.check,
		RunE:              func(cmd *cobra.Command, _ []string) error { return sessions.Explain(r.session, r.run(cmd.Context())) },
	}
	cmd.Flags().BoolVarP(&r.detach, "detach", "d", false, "print the session's name and return; the turn goes on")
	cmd.Flags().StringVarP(&r.out, "out", "o", "", "a `folder` that gets the files that the turn wrote or sent")
	r.bind(c, cmd)
	return cmd
}

func (r *runCmd) check(cmd *cobra.Command, args []string) (err error) {
	if err := r.turnFlags.check(r.app, cmd); err != nil {
		return err
	}
	if cmd.Flags().Changed("out") && r.out == "" {
		return app.Invalidf("--out is empty: name a folder")
	}
	if r.out != "" && r.detach {
		return app.Invalidf("--out needs the turn's end, and --detach does not wait for it: drop one, and fetch files later with `dormouse cp`")
	}
	r.input.Prompt, err = r.readText(strings.Join(args, ""))
	if err == nil && strings.TrimSpace(r.input.Prompt) == "" && (len(args) > 0 || !cmd.Flags().Changed("session")) {
		return app.Invalidf("there is no prompt: give one, or only --session to go on with an unfinished turn")
	}
	return err
}

func (r *runCmd) run(ctx context.Context) (err error) {
	if r.input.Prompt == "" {
		if err := r.app.CheckSession(ctx, r.session); err != nil {
			return err
		}
	}
	var out files.Folder
	if r.out != "" {
		out, err = files.OpenFolder(r.out)
		if err != nil {
			return err
		}
		defer out.Close()
	}
	conn, err := r.app.ConnectFor(ctx, r.session, r.local, &r.input)
	if err != nil {
		return err
	}
	defer conn.Close()
	mark, err := r.app.Files(conn).MarkTurn(ctx, r.session)
	if err != nil {
		return err
	}
	hasFolder := r.dir != ""
	turn, err := r.start(ctx, r.app, conn)
	if err != nil {
		return err
	}
	f := newFollower(r.cli, conn)
	if r.detach {
		return f.detach(ctx, turn, r.input.Prompt, turn.Session())
	}
	f.view.WantsOutput = r.input.ResultSchema != ""
	f.announce(turn)
	result, err := conn.Sessions().Follow(ctx, turn, f.view)
	if ctx.Err() != nil {
		result, err = f.interrupt(ctx, turn)
	} else {
		err = f.view.Finish(result, err)
	}
	if hasFolder && result.Status != "" {
		render.Note(r.stderr, "to see its changes: dormouse diff %s · to make them: dormouse apply %[1]s", phrase.Quote(r.session))
	}
	if r.out == "" {
		return err
	}
	return errors.Join(err, r.noteCopy(r.app.Files(conn).CopyTurn(context.WithoutCancel(ctx), mark, result.Files, out)))
}

func (r *runCmd) noteCopy(copied files.Report, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil // The turn never began.
	} else if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	for _, path := range copied.Versions {
		render.Note(r.stderr, "%s is another version of a file that was sent", phrase.Quote(path))
	}
	render.Note(r.stderr, "%s", copiedLine(copied, r.out))
	if err := r.nameMissing(copied); err != nil {
		return fmt.Errorf("--out: %w: the workspace still has it, and `dormouse cp %s DIR` tries again", err, phrase.Quote(r.session+":."))
	}
	return nil
}

type wakeCmd struct {
	*cli
	wake  api.Wake
	local app.LocalFlags
}

func wakeCommand(c *cli) *cobra.Command {
	w := &wakeCmd{cli: c, wake: api.Wake{Turn: new(api.TurnInput)}}
	cmd := &cobra.Command{
		Use:   "wake SESSION [TEXT]",
		Short: "Send an agent a message, and wake it",
		Long: `Send an agent a message, and return without waiting for its answer. An agent that is asleep wakes,
one that is working reads it at its next step, and one that is not running starts. A TEXT of "-" is
read from standard input.`,
		Example:           `  dormouse wake alice "The build is green"`,
		Annotations:       about{startsEngine | takesModel | takesEncoding, "`session`, `run_id`, `status`"}.annotations(),
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: c.completeSession,
		RunE:              onSession(w.run),
	}
	cmd.Flags().BoolVar(&w.wake.Interrupt, "interrupt", false, "end the model call or cell under way first")
	addAgentFlags(c, cmd, w.wake.Turn)
	addLocalFlags(cmd, &w.local)
	return cmd
}

func (w *wakeCmd) run(ctx context.Context, session string, text []string) (err error) {
	w.wake.Text, err = w.readText(strings.Join(text, ""))
	if err != nil {
		return err
	}
	conn, err := w.app.ConnectFor(ctx, session, w.local, w.wake.Turn)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, missing := conn.Store.Session(ctx, session)
	turn, err := conn.Starter().Wake(ctx, session, w.wake)
	if err != nil {
		return err
	}
	if errors.Is(missing, store.ErrNotFound) { // The name may be mistyped.
		render.Note(w.stderr, "there was no session %s, so this starts one", phrase.Quote(session))
	}
	return newFollower(w.cli, conn).detach(ctx, turn, w.wake.Text, "woke "+phrase.Quote(session))
}

func followCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "follow SESSION",
		Short:             "Watch a session's turn until it ends",
		Long:              "Show the latest steps of a session's turn, and then the rest as they come. Ctrl-C only stops\nwatching.",
		Example:           "  dormouse follow alice",
		Annotations:       about{startsEngine, "as `run`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: onSession(func(ctx context.Context, session string, _ []string) error {
			conn, err := c.app.Reach(ctx, session, func(store.Session) bool { return true })
			if err != nil {
				return err
			}
			defer conn.Close()
			turn, err := conn.Sessions().Rejoin(ctx, session)
			if err != nil {
				return err
			}
			f := newFollower(c, conn)
			f.announce(turn)
			result, err := conn.Sessions().Follow(ctx, turn, f.view)
			if ctx.Err() != nil {
				_ = f.view.Steps.Close() // Unlike Pause, this does not call the reply under way discarded.
				return fmt.Errorf("stopped watching %s; its turn goes on", phrase.Quote(session))
			}
			return f.view.Finish(result, err)
		}),
	}
}

func cancelCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel SESSION",
		Short: "Cancel a session's turn",
		Long: `Stop a session's model call, cell or wait, and end its turn and its children. What they have
waiting for approval is rejected. The session stays, and can go on.`,
		Example:           "  dormouse cancel alice",
		Annotations:       about{startsEngine, "`session`, `status`, and the ids of the `children` and `holds` that it cancelled"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: onSession(func(ctx context.Context, session string, _ []string) error {
			cancelled, err := c.app.Cancel(ctx, session)
			if err != nil {
				return err
			}
			return c.report(render.Cancellation(cancelled), cancelled)
		}),
	}
}

// A follower is the part of a command that shows a turn.
type follower struct {
	*cli
	conn *app.Conn
	view *render.Turn
}

func newFollower(c *cli, conn *app.Conn) follower {
	view := render.NewTurn(c.stdout, c.stderr, c.settings.JSON)
	view.Explain = func(why starter.Explanation) string { return explain(conn, why) }
	return follower{c, conn, view}
}

func (f follower) announce(turn *starter.Turn) {
	if f.conn.Embedded() {
		render.Note(f.stderr, "session %s · %s", turn.Session(), f.conn.TimelineURL(turn.Session(), turn.RunID()))
	} else {
		render.Note(f.stderr, "session %s", turn.Session())
	}
	if console := f.conn.Engine.ConsoleURL; console != "" {
		render.Note(f.stderr, "console · %s", link.Session(console, turn.Session()))
	}
}

// detach lets a turn go on by itself, once a worker has accepted its message, and prints the line.
func (f follower) detach(ctx context.Context, turn *starter.Turn, message, line string) error {
	if len(message) > agent.MaxMessageBytes { // The turn warns of this too, but the command leaves before that.
		f.app.Warnf("the message has %d bytes, so the model is shown only its first and last %d KiB, and told that the whole is in its workspace",
			len(message), agent.MaxMessageBytes>>11)
	}
	status, answered, err := sessions.Accepted(ctx, turn)
	if err != nil {
		return err
	}
	if !answered {
		f.app.Notef("no worker with this store has taken the turn from task queue %s yet: it waits for `dormouse worker --address %s`", f.conn.TaskQueue, f.conn.Address)
	}
	render.Note(f.stderr, "to watch it: dormouse follow %s", phrase.Quote(turn.Session()))
	return f.report(line, map[string]any{"session": turn.Session(), "run_id": turn.RunID(), "status": status})
}

// interrupt answers Ctrl-C, which has ended ctx: it cancels a turn that is working, and leaves one that is asleep.
func (f follower) interrupt(ctx context.Context, turn *starter.Turn) (api.TurnResult, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	f.view.Pause()
	if row, err := f.conn.Store.Session(ctx, turn.Session()); err == nil && row.Status == api.StatusYielded {
		return api.TurnResult{}, f.view.LeaveAsleep(row)
	}
	render.Note(f.stderr, "cancelling; Ctrl-C again leaves at once")
	return f.cancel(ctx, turn)
}

// cancel ends a turn, and shows the rest of it.
func (f follower) cancel(ctx context.Context, turn *starter.Turn) (api.TurnResult, error) {
	if err := turn.Cancel(ctx); err != nil {
		return api.TurnResult{}, err
	}
	result, err := turn.Follow(ctx, f.view.Show)
	return result, f.view.Finish(result, err)
}
