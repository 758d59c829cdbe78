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
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) chainLsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ls",
		Short: "List the saved chains and the runs",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listChains(cmd.Context()) },
	}
}

func (a *cli) listChains(ctx context.Context) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	chains, err := c.Store.Chains(ctx)
	if err != nil {
		return err
	}
	runs, err := c.runs(ctx)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, map[string]any{"chains": append([]api.Chain{}, chains...), "runs": runs})
	case len(chains)+len(runs) == 0:
		render.Note(a.stderr, "no chains or runs yet: start one with `dormouse chain run FILE`")
	}
	if len(chains) > 0 {
		render.Chains(a.stdout, chains)
	}
	if len(chains) > 0 && len(runs) > 0 {
		fmt.Fprintln(a.stdout)
	}
	if len(runs) > 0 {
		render.Runs(a.stdout, runs, time.Now())
	}
	if c.Temporal == nil && slices.ContainsFunc(runs, func(r render.Run) bool { return !r.Status.Ended() }) {
		a.noteRunsStandStill()
	}
	return nil
}

// runs lists the runs, each batch with its tally.
func (c *connection) runs(ctx context.Context) ([]render.Run, error) {
	summaries, err := c.starter().Runs(ctx)
	runs := make([]render.Run, len(summaries))
	for i, summary := range summaries {
		if runs[i].RunSummary = summary; summary.Batch {
			tally, err := c.starter().Tally(ctx, summary.ID)
			if err != nil {
				return nil, err
			}
			runs[i].Tally = &tally
		}
	}
	return runs, err
}

func (a *cli) noteRunsStandStill() {
	render.Note(a.stderr, "no engine is running, so runs stand still: `dormouse serve` starts one")
}

func (a *cli) chainShowCommand() *cobra.Command {
	var flags chainFlags
	cmd := &cobra.Command{
		Use:               "show ID|NAME",
		Short:             "Print a run, a batch or a saved chain",
		Long:              "Print a run with its tasks' results, a batch, or a saved chain. With --json, the result is a chain file.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveNoFileComp, runIDs, chainNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(flags.check(cmd), flags.out.check()); err != nil {
				return err
			}
			return a.showChain(cmd.Context(), args[0], flags.out)
		},
	}
	flags.out.bind(cmd)
	return cmd
}

func (a *cli) showChain(ctx context.Context, id string, out outFile) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	run, err := c.starter().Run(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		run.Chain, err = c.Store.Chain(ctx, id)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return noRunOrChain(id)
	case err != nil:
		return err
	case run.Concurrency > 0:
		err = a.showBatch(ctx, c, run, out)
	default:
		err = a.showRun(run, out)
	}
	switch {
	case err != nil || run.ID == "" || a.settings.JSON:
	case run.Chain.Status == api.StatusFailed || run.Chain.Status == api.StatusCancelled:
		render.Note(a.stderr, "to go on: dormouse chain resume %s", render.Quote(id))
	case c.Temporal == nil && !run.Chain.Status.Ended():
		a.noteRunsStandStill()
	}
	return err
}

// showRun also shows a saved chain, which is a run with no id.
func (a *cli) showRun(run store.Run, out outFile) error {
	if out.named() {
		if err := out.write(run.ID, func(w io.Writer) error { return render.JSON(w, run.Chain) }); err != nil {
			return err
		}
	}
	if a.settings.JSON || out == "-" {
		return render.JSON(a.stdout, run.Chain)
	}
	a.printChain(run)
	if run.ID != "" {
		fmt.Fprintln(a.stdout)
		render.ChainSummary(a.stdout, run.Chain)
		a.printWhy(run)
	}
	return nil
}

// printChain prints tasks in the order in which they run. Those of a saved chain or a batch are only
// a pattern, and so are not called pending.
func (a *cli) printChain(run store.Run) {
	run.Chain.Tasks = chain.InOrder(run.Chain.Tasks)
	for i, task := range run.Chain.Tasks {
		if task.Status == api.StatusPending && (run.ID == "" || run.Concurrency > 0) {
			run.Chain.Tasks[i].Status = ""
		}
	}
	render.Chain(a.stdout, run.Chain)
}

// printWhy says why a run stopped, unless one of its tasks has said so.
func (a *cli) printWhy(run store.Run) {
	for _, why := range []string{run.Unreadable, run.Chain.Error} {
		if why != "" && !slices.ContainsFunc(run.Chain.Tasks, func(t api.Task) bool { return t.Status == api.StatusFailed }) {
			render.Note(a.stdout, "%s", why)
			return
		}
	}
}

func (a *cli) showBatch(ctx context.Context, c *connection, head store.Run, out outFile) error {
	tally, err := c.starter().Tally(ctx, head.ID)
	if err != nil {
		return err
	}
	lines := rowLines{client: c.starter(), id: head.ID}
	switch {
	case out == "-":
		return buffered(a.stdout, func(w io.Writer) error { return lines.writeRest(ctx, w) })
	case out.named():
		if err := out.write(head.ID, func(w io.Writer) error { return lines.writeRest(ctx, w) }); err != nil {
			return err
		}
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, struct {
			api.Chain
			Tally api.Tally `json:"tally"`
		}{head.Chain, tally})
	}
	a.printChain(head)
	fmt.Fprintln(a.stdout)
	render.BatchSummary(a.stdout, head.Chain.Status, tally)
	if tally.Failed == 0 {
		a.printWhy(head)
	}
	return lines.listFailures(ctx, a.stdout, tally)
}
