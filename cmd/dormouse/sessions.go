package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// onSession is the RunE of a command whose first argument names a session. It words an unknown name for the user.
func onSession(run func(ctx context.Context, session string, rest []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return sessions.Explain(args[0], run(cmd.Context(), args[0], args[1:]))
	}
}

// lookAtSession is [onSession] for a command that needs a connection, and starts no engine for it.
func lookAtSession(c *cli, run func(context.Context, *app.Conn, []string) error) func(*cobra.Command, []string) error {
	return withLook(c, func(ctx context.Context, conn *app.Conn, args []string) error {
		return sessions.Explain(args[0], run(ctx, conn, args))
	})
}

const noEngineNote = "no engine is running, so open turns stand still: `dormouse serve` starts one"

type lsCmd struct {
	*cli
	react    bool
	statuses []string
	filter   sessions.Filter
}

func lsCommand(c *cli) *cobra.Command {
	ls := &lsCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the sessions",
		Long: `List the sessions, the latest first. TOKENS and COST include a session's children. "1,200+" means
that some requests came with no count, "?" that all did, and "~1,200" that estimates stand in.`,
		Example: "  dormouse ls --status exhausted,failed\n  dormouse ls --agent support",
		Annotations: about{takesStore, "a list, each with `session`, `status`, `step`, `model`, its own `usage`, " +
			"`spend` (`tokens`, `requests`, `usd`, `children`), `budget` (null, or `limit`, `spent_tokens`, `spent_usd`, `exhausted`, `renews_at`), " +
			"and perhaps `agent`, `parent`, `reason` and `wake_at`. " +
			"With `--react`: `id`, `status`, `query`, `model`, `completed`, `usage`, `updated_at`, `purpose`"}.annotations(),
		Args:    cobra.NoArgs,
		PreRunE: ls.check,
		RunE:    withLook(c, ls.run),
	}
	cmd.Flags().StringSliceVar(&ls.statuses, "status", nil, "only sessions with this status; repeatable, or with commas")
	cmd.Flags().StringVar(&ls.filter.Agent, "agent", "", "only sessions of this profile")
	cmd.Flags().BoolVar(&ls.react, "react", false, "list the ReAct runs instead")
	cmd.MarkFlagsMutuallyExclusive("react", "status")
	cmd.MarkFlagsMutuallyExclusive("react", "agent")
	completeFlag(cmd, "status", cobra.FixedCompletions(sessions.Statuses, noFiles))
	return cmd
}

func (ls *lsCmd) check(cmd *cobra.Command, _ []string) error {
	if cmd.Flags().Changed("agent") && ls.filter.Agent == "" {
		return app.Invalidf("--agent is empty: name a profile")
	}
	if cmd.Flags().Changed("status") && len(ls.statuses) == 0 {
		ls.statuses = []string{""}
	}
	for _, text := range ls.statuses {
		status, err := sessions.ParseStatus(text)
		if err != nil {
			return fmt.Errorf("--status: %w", err)
		}
		ls.filter.Statuses = append(ls.filter.Statuses, status)
	}
	return nil
}

func (ls *lsCmd) run(ctx context.Context, conn *app.Conn, _ []string) error {
	if ls.react {
		return listTrajectories(ctx, ls.cli, conn)
	}
	listings, total, err := conn.Sessions().List(ctx, ls.filter)
	switch {
	case err != nil:
		return err
	case ls.settings.JSON:
		return render.JSON(ls.stdout, listings)
	case total == 0:
		render.Note(ls.stderr, "no sessions yet: start one with `dormouse run`, or try `dormouse demo`")
	case len(listings) == 0:
		render.Note(ls.stderr, "no session matches, out of %d", total)
	default:
		if err := conn.Sessions().MarkJobs(ctx, listings); err != nil {
			return err
		}
		render.Sessions(ls.stdout, listings, time.Now())
		if conn.Temporal == nil && slices.ContainsFunc(listings, func(l sessions.Listing) bool { return l.Status.Open() }) {
			render.Note(ls.stderr, noEngineNote)
		}
	}
	return nil
}

func showCommand(c *cli) *cobra.Command {
	var tail int
	cmd := &cobra.Command{
		Use:   "show SESSION|ID",
		Short: "Print a session's transcript, or a ReAct run",
		Long: `Print a session's whole transcript, what it has open and what it has spent, or print a ReAct run.
Each cell's result is labelled with the step and the seq that fork --step and --at take.

--tail counts steps, also with --json. A step is one reply of the model, with the messages that it
answers and the results of its cells. Only the end of the transcript is read, so of the holds, children
and deliveries only the open ones are given, and packages and jobs only if those steps changed them.`,
		Example: `  dormouse show alice
  dormouse show watcher --tail 3`,
		Annotations: about{takesStore, "the keys of `ls`, `events`, `holds`, `children`, `deliveries`, any `packages` and `jobs`, `inbox` if messages wait, and with `--tail` any `events_left_out`. " +
			"For a ReAct run: `id`, `status`, `input`, `usage` and its result's keys"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: lookAtSession(c, func(ctx context.Context, conn *app.Conn, args []string) error {
			read := conn.Sessions().Transcript
			if tail > 0 {
				read = func(ctx context.Context, session string) (sessions.Transcript, error) {
					return conn.Sessions().Tail(ctx, session, tail)
				}
			}
			transcript, err := read(ctx, args[0])
			switch {
			case errors.Is(err, store.ErrNotFound):
				return showTrajectory(ctx, c, conn, args[0], tail)
			case err != nil:
				return err
			case c.settings.JSON:
				return render.JSON(c.stdout, transcript)
			case conn.Temporal == nil && transcript.Status.Open():
				defer render.Note(c.stderr, noEngineNote)
			}
			return render.Transcript(c.stdout, transcript, time.Now())
		}),
	}
	cmd.Flags().Var(countFlag(&tail, 3), "tail", "print only this many steps, the last")
	return cmd
}

func whyCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "why SESSION",
		Short: "Say what a session waits for, and how to move it",
		Long: `Say in one sentence what a session waits for, and how to move it. Being sure that a worker is gone
takes up to 9 seconds. With --json, waiting_for is one of:

    timer, wake, condition    it is asleep in runtime.wait
    job                       it is asleep until a process that it started ends
    person, children          it has open holds or children
    model, cell, step         a model call or a cell is under way, or it is between the two
    install                   its packages are being installed
    provider, retry           a model call, or something else, will be tried again
    workflow_task             its worker cannot run its workflow
    worker, engine            no worker with its store runs, or no engine
    budget, resume            its turn spent a budget, or stopped short otherwise
    webhook, nothing          its turn has completed, with or without a failing delivery`,
		Example: "  dormouse why alice",
		Annotations: about{takesStore, "`session`, `status`, `waiting_for`, `why`, and as they apply `reason`, `wake_at`, `since`, `every`, `jobs`, " +
			"`failure` (`error`, `attempts`, `retry_at`), `holds`, `children`, `child_holds`, `budget`, `delivery`, `task_queue`, `other_store`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: lookAtSession(c, func(ctx context.Context, conn *app.Conn, args []string) error {
			why, err := conn.Starter().Why(ctx, args[0])
			if err != nil {
				return err
			}
			if !c.settings.JSON {
				return c.report(explain(conn, why), nil)
			}
			return render.JSON(c.stdout, struct {
				starter.Explanation
				Why string `json:"why"`
			}{why, explain(conn, why)})
		}),
	}
}

func explain(conn *app.Conn, why starter.Explanation) string {
	return render.Why(why, conn.WorkerCommand(why.TaskQueue), time.Now())
}

type forkCmd struct {
	*cli
	starter.ForkOptions
}

func forkCommand(c *cli) *cobra.Command {
	f := &forkCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "fork SESSION NEW",
		Short: "Copy a session, at its end or at an earlier step",
		Long: `Make a new session from another's transcript, variables and files, at its end or as they were after
an earlier step. SESSION may be running. NEW rests until it is run or woken.`,
		Example: `  dormouse fork alice retry --step 3
  dormouse run -s retry "Try the other supplier instead"`,
		Annotations:       about{takesStore, "`session`, `source`, `step`, `seq`, `events_left_out`, and `stale` if its variables or files are older than its last cell"}.annotations(),
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: c.completeSession,
		PreRunE:           f.check,
		RunE:              lookAtSession(c, f.run),
	}
	cmd.Flags().IntVar(&f.Step, "step", 0, "fork after the latest step numbered `N`; each turn counts from 1")
	cmd.Flags().Int64Var(&f.At, "at", 0, "fork after the event with this `SEQ`, or after its step")
	cmd.Flags().BoolVar(&f.Nearest, "nearest", false, "if that step's snapshot is not kept, take the nearest earlier one, or none")
	return cmd
}

func (f *forkCmd) check(cmd *cobra.Command, args []string) error {
	switch step, at := cmd.Flags().Changed("step"), cmd.Flags().Changed("at"); {
	case step && at:
		return app.Invalidf("--step and --at both say where to fork: drop one")
	case step && f.Step < 1, at && f.At < 1:
		return app.Invalidf("steps and events count from 1: `dormouse show %s --json` has their numbers", phrase.Quote(args[0]))
	}
	return nil
}

func (f *forkCmd) run(ctx context.Context, conn *app.Conn, args []string) error {
	source := args[0]
	fork, err := conn.Starter().Fork(ctx, source, args[1], f.ForkOptions)
	if err != nil {
		return err
	}
	if fork.LeftOut > 0 && f.Step == 0 && f.At == 0 {
		f.app.Notef("the fork lacks the last %s of %s, where a step has yet to end or to be saved", phrase.Count(int(fork.LeftOut), "event"), phrase.Quote(source))
	}
	if fork.Stale {
		f.app.Notef("no whole snapshot of that step is kept: the fork has older variables and files, or none, and its model will be told")
	}
	render.Note(f.stderr, "to go on with it: dormouse run --session %s", phrase.Quote(fork.Session))
	line := fmt.Sprintf("forked %s from %s at step %d (event %d)", phrase.Quote(fork.Session), phrase.Quote(source), fork.Step, fork.Seq)
	if err := f.report(line, fork); err != nil {
		return err
	}
	saved, err := conn.Starter().Files(ctx, fork.Session)
	if err != nil || !slices.ContainsFunc(saved.LeftOut, workspace.HoldsData) {
		return err
	}
	f.nameFiles("left out", saved.LeftOut)
	return fmt.Errorf("the fork is made, but lacks what is named above, which no snapshot holds: `dormouse cp %s DIR` copies a workspace past a snapshot's limits",
		phrase.Quote(source+":."))
}

func rmCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "rm SESSION|ID",
		Short: "Remove a session or a ReAct run for good",
		Long: `End a session's turn, schedules, holds, deliveries and children, and delete its transcript,
variables, workspace, histories and children. Its forks stay. Or end a ReAct run, and delete it.`,
		Example:           "  dormouse rm alice",
		Annotations:       about{startsEngine, "`session` or `id`, and `removed`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: onSession(func(ctx context.Context, name string, _ []string) error {
			wasSession, err := c.app.Remove(ctx, name)
			if err != nil {
				return err
			}
			key := "id"
			if wasSession {
				key = "session"
			}
			return c.report("removed "+phrase.Quote(name), map[string]any{key: name, "removed": true})
		}),
	}
}
