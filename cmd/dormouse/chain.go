package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func chainCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "chain",
		Short: "Run chains of prompts, once or for each row of a file",
	}
	cmd.AddCommand(
		chainRunCommand(c), chainResumeCommand(c), chainSubmitCommand(c), chainCancelCommand(c),
		chainAddCommand(c), chainLsCommand(c), chainShowCommand(c), chainRmCommand(c),
	)
	return cmd
}

// runError words an error about a chain's run for the command line, and marks it if it is the user's.
func runError(id string, err error) error {
	id = phrase.Quote(id)
	switch {
	case errors.Is(err, starter.ErrBusy):
		return app.Invalidf("%[1]s is pending or running already: follow it with `dormouse chain resume %[1]s`, "+
			"end it with `dormouse chain cancel %[1]s`, or give another --id", id)
	case errors.Is(err, starter.ErrWouldDiscard):
		return app.Invalidf("%w: go on with it by `dormouse chain resume %s`, give --fresh to discard it, or give another --id", err, id)
	case errors.Is(err, starter.ErrRowsChanged):
		return app.Invalidf("%w: give --fresh to discard batch %s and run every row, or give another --id", err, id)
	case errors.Is(err, store.ErrNotFound) && !errors.Is(err, starter.ErrInvalid):
		return app.Invalidf("there is no run %s: `dormouse chain ls` lists them", id)
	case runs.Refused(err):
		return app.Invalid(err)
	}
	return err
}

// runOrChainError is [runError] for a name that may also be a saved chain's.
func runOrChainError(name string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return app.Invalidf("there is no run or saved chain %s: `dormouse chain ls` lists them", phrase.Quote(name))
	}
	return err
}

const noEngineForRuns = "no engine is running, so runs stand still: `dormouse serve` starts one"

func chainCancelCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "cancel ID",
		Short:             "Cancel a run or a batch, pending or running",
		Long:              "Stop a run's model calls, and end it. What has completed stays, and `chain resume` goes on from there.",
		Example:           "  dormouse chain cancel report",
		Annotations:       about{takes: startsEngine, json: "`id`, `status`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, runIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := args[0]
			status, err := runs.Cancel(cmd.Context(), c.app, id)
			if err != nil {
				return runError(id, err)
			}
			line := "cancelled " + phrase.Quote(id)
			if status != api.StatusCancelled {
				line = fmt.Sprintf("%s has ended already: its status is %s", phrase.Quote(id), status)
			}
			return c.report(line, map[string]any{"id": id, "status": status})
		},
	}
}

func chainAddCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:         "add FILE",
		Short:       "Save a chain, to be run by name",
		Long:        "Check the chain in a YAML or JSON file, and save it in place of any of its name. Nothing is run.",
		Example:     "  dormouse chain add summary.yaml",
		Annotations: about{takes: takesStore | takesEncoding | takesPython, json: "`chain` (its name)"}.annotations(),
		Args:        cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c.settings.GivenAsFlag("model") {
				return app.Invalidf("--model is for one run, and a saved chain keeps its own: give it to `dormouse chain run`")
			}
			name, err := runs.AddChain(cmd.Context(), c.app, args[0])
			if err != nil {
				return err
			}
			return c.report("saved chain "+phrase.Quote(name), map[string]any{"chain": name})
		},
	}
}

func chainLsCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Short:   "List the saved chains, and the runs with the latest first",
		Example: "  dormouse chain ls",
		Annotations: about{
			takes: takesStore,
			json:  "`chains`, and `runs`, each with `id`, `name`, `status`, `done`, `tasks`, `usage`, and for a batch `tally`",
		}.annotations(),
		Args: cobra.NoArgs,
		RunE: withLook(c, func(ctx context.Context, conn *app.Conn, _ []string) error {
			chains, err := conn.Store.Chains(ctx)
			if err != nil {
				return err
			}
			list, err := results.List(ctx, conn.Starter())
			switch {
			case err != nil:
				return err
			case c.settings.JSON:
				return render.JSON(c.stdout, map[string]any{"chains": append([]api.Chain{}, chains...), "runs": list})
			case len(chains)+len(list) == 0:
				render.Note(c.stderr, "no chains or runs yet: start one with `dormouse chain run FILE`")
			}
			render.ChainsAndRuns(c.stdout, chains, list, time.Now())
			if conn.Temporal == nil && slices.ContainsFunc(list, func(run results.Summary) bool { return !run.Status.Ended() }) {
				render.Note(c.stderr, noEngineForRuns)
			}
			return nil
		}),
	}
}

type chainShowCmd struct {
	*cli
	out outfile.Path
}

func chainShowCommand(c *cli) *cobra.Command {
	show := &chainShowCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "show ID|NAME",
		Short: "Print a run, a batch or a saved chain",
		Long: `Print a run with each task's result, a batch with its tally, or else a saved chain. It needs no
engine, and a run may be under way.`,
		Example:           "  dormouse chain show reports --out so-far.jsonl",
		Annotations:       about{takes: takesStore, json: "the whole chain, which is a chain file, and for a batch `tally`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, runIDs, chainNames),
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return checkOut(cmd, &show.out) },
		RunE:              withLook(c, show.run),
	}
	cmd.Flags().StringVarP((*string)(&show.out), "out", "o", "", resultFileUsage)
	return cmd
}

func (s *chainShowCmd) run(ctx context.Context, conn *app.Conn, args []string) error {
	run, err := runs.Find(ctx, conn, args[0])
	switch {
	case err != nil:
		return runOrChainError(args[0], err)
	case run.Concurrency > 0:
		err = s.printBatch(ctx, conn.Starter(), run)
	default:
		err = s.printRun(run)
	}
	switch status := run.Chain.Status; {
	case err != nil || run.ID == "" || s.settings.JSON:
	case status == api.StatusFailed || status == api.StatusCancelled:
		render.Note(s.stderr, "%s", runs.ResumeHint(run.ID, run.Budget.SpentBy(run.Spent)))
	case conn.Temporal == nil && !status.Ended():
		render.Note(s.stderr, noEngineForRuns)
	}
	return err
}

func (s *chainShowCmd) printRun(run store.Run) error {
	if err := writeResult(s.out, run.ID, func(w io.Writer) error { return render.JSON(w, run.Chain) }); err != nil {
		return err
	}
	if s.settings.JSON || s.out == outfile.Stdout {
		return render.JSON(s.stdout, run.Chain)
	}
	render.Run(s.stdout, run)
	return nil
}

func (s *chainShowCmd) printBatch(ctx context.Context, source results.Source, batch store.Run) error {
	tally, err := source.Tally(ctx, batch.ID)
	if err != nil {
		return err
	}
	writeRows := func(w io.Writer) error { return results.NewLines(source, batch.ID).WriteRest(ctx, w) }
	if s.out == outfile.Stdout {
		return writeRows(s.stdout)
	}
	if err := writeResult(s.out, batch.ID, writeRows); err != nil {
		return err
	}
	if s.settings.JSON {
		return render.JSON(s.stdout, struct {
			api.Chain
			Tally api.Tally `json:"tally"`
		}{batch.Chain, tally})
	}
	failures, err := results.Failures(ctx, source, batch.ID, tally)
	render.Batch(s.stdout, batch, tally)
	render.FailedRows(s.stdout, failures, tally)
	return err
}

const resultFileUsage = "a `file` that gets the result as JSON, or a line for each row of a batch, whole or not at all; - is standard output"

// writeResult gives the file of --out, if there is one, what fill writes about a run.
func writeResult(out outfile.Path, id string, fill func(io.Writer) error) error {
	if !out.Named() {
		return nil
	}
	if err := out.Write(fill); err != nil {
		return fmt.Errorf("write %s: %w\n  nothing is lost; to try again: dormouse chain show %s --out FILE", out, err, phrase.Quote(id))
	}
	return nil
}

func chainRmCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "rm ID|NAME",
		Short: "Remove a run, a batch or a saved chain for good",
		Long: `End a run or a batch, and delete its results and histories. If no run has that id, delete the saved
chain of that name.`,
		Example:           "  dormouse chain rm report",
		Annotations:       about{takes: startsEngine, json: "`id` or `chain`, and `removed`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, runIDs, chainNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			switch wasRun, err := runs.Remove(cmd.Context(), c.app, name); {
			case err != nil:
				return runOrChainError(name, err)
			case wasRun:
				return c.report("removed run "+phrase.Quote(name), map[string]any{"id": name, "removed": true})
			}
			return c.report("removed chain "+phrase.Quote(name), map[string]any{"chain": name, "removed": true})
		},
	}
}
