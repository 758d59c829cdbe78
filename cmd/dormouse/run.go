package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// workerPatience is how long a command waits for a worker's first answer before it says so.
const workerPatience = 5 * time.Second

type runFlags struct {
	turnFlags
	detach bool
	out    string
}

func (a *cli) runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Run one turn of an agent",
		Long: "Run one turn of an agent, and follow it to its end, through its waits. What the agent says goes\n" +
			"to standard output, and its steps to standard error. A PROMPT of \"-\" is read from standard input.\n" +
			"With no PROMPT, the session's unfinished turn goes on.\n\n" +
			"Ctrl-C cancels a turn that is working. One that is asleep stays asleep.",
		Example: "  dormouse run --model ollama/qwen3 \"How many primes are below a million?\"\n" +
			"  dormouse run --file sales.csv --out results \"Chart the sales by month\"\n" +
			"  dormouse run --session alice --detach \"Check the build every hour until it is green\"",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := flags.complete(cmd); err != nil {
				return err
			}
			if cmd.Flags().Changed("out") && flags.out == "" {
				return usagef("--out is empty: name a folder")
			}
			if flags.out != "" && flags.detach {
				return usagef("--out needs the turn's end, and --detach does not wait for it: drop one, and fetch files later with `dormouse cp`")
			}
			if flags.input.Prompt, err = a.readText(strings.Join(args, "")); err != nil {
				return err
			}
			if strings.TrimSpace(flags.input.Prompt) == "" && (len(args) > 0 || !cmd.Flags().Changed("session")) {
				return usagef("there is no prompt: give one, or only --session to go on with an unfinished turn")
			}
			return blame(flags.session, a.run(cmd.Context(), flags))
		},
	}
	a.bindTurnFlags(cmd, &flags.turnFlags)
	cmd.Flags().BoolVarP(&flags.detach, "detach", "d", false, "print the session's name and return; the turn goes on")
	cmd.Flags().StringVarP(&flags.out, "out", "o", "", "a folder that gets the files that the turn wrote or sent")
	return cmd
}

func (a *cli) run(ctx context.Context, flags runFlags) (err error) {
	if flags.input.Prompt == "" {
		if _, err := a.lookUp(ctx, flags.session); err != nil {
			return err
		}
	}
	var out destination
	if flags.out != "" {
		if out, err = openFolder(flags.out, ".", "."); err != nil {
			return err
		}
		defer out.Close()
	}
	c, err := a.connectFor(ctx, flags.session, flags.local, &flags.input)
	if err != nil {
		return err
	}
	defer c.Close()
	before, err := c.Store.Session(ctx, flags.session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	start := startAfter(flags.session, before)
	turn, err := flags.start(ctx, c)
	if err != nil {
		return err
	}
	if flags.detach {
		a.noteLong(flags.input.Prompt)
		return a.leave(ctx, c, turn, turn.Session())
	}
	v := a.newView()
	v.wantsOutput = flags.input.ResultSchema != ""
	err = a.attend(ctx, c, turn, v)
	if flags.out != "" {
		err = errors.Join(err, a.copyWritten(context.WithoutCancel(ctx), c, start, v.files, out))
	}
	return err
}

// noteLong is for a command that leaves before the turn could tell of a message that is too long.
func (a *cli) noteLong(text string) {
	if len(text) > agent.MaxMessageBytes {
		a.notef("warning: the message has %d bytes, so the model is shown only its first and last %d KiB, and told that the whole is in its workspace",
			len(text), agent.MaxMessageBytes>>11)
	}
}

// attend shows a turn until it ends, or until Ctrl-C.
func (a *cli) attend(ctx context.Context, c *connection, turn *starter.Turn, v *view) error {
	a.announce(c, turn)
	result, err := v.watch(ctx, c, turn, v.show)
	if ctx.Err() != nil {
		return a.interrupt(context.WithoutCancel(ctx), c, turn, v)
	}
	return v.finish(result, err)
}

// lookUp returns a session's row without starting anything.
func (a *cli) lookUp(ctx context.Context, session string) (store.Session, error) {
	c, err := a.look(ctx)
	if err != nil {
		return store.Session{}, err
	}
	defer c.Close()
	return c.starter().Session(ctx, session)
}

// leave lets a turn go on by itself, once a worker has accepted its input.
func (a *cli) leave(ctx context.Context, c *connection, turn *starter.Turn, line string) error {
	asked, cancel := context.WithTimeout(ctx, workerPatience)
	defer cancel()
	state, err := turn.State(asked)
	switch {
	case err != nil:
		a.noteNoWorker(c)
		state.Status = api.StatusRunning
	case state.Status == api.StatusFailed:
		_, err := turn.Result(ctx)
		return err
	}
	render.Note(a.stderr, "to watch it: dormouse follow %s", render.Quote(turn.Session()))
	return a.report(line, map[string]any{"session": turn.Session(), "run_id": turn.RunID(), "status": state.Status})
}

func (a *cli) noteNoWorker(c *connection) {
	a.notef("no worker with this store has taken the turn from task queue %s yet: it waits for `dormouse worker --address %s`", c.TaskQueue, c.Address)
}

// interrupt answers Ctrl-C: it cancels a turn that is working, and leaves one that is asleep.
func (a *cli) interrupt(ctx context.Context, c *connection, turn *starter.Turn, v *view) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	v.pause()
	if row, err := c.Store.Session(ctx, turn.Session()); err == nil && row.Status == api.StatusYielded {
		return v.leaveAsleep(row)
	}
	render.Note(a.stderr, "cancelling; Ctrl-C again leaves at once")
	if err := turn.Cancel(ctx); err != nil {
		return err
	}
	return v.finish(turn.Follow(ctx, v.show))
}
