package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/evaluation"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
)

type evalCmd struct {
	*cli
	req    evaluation.Request
	replay bool
}

func evalCommand(c *cli) *cobra.Command {
	e := &evalCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "eval --agent-data-file FILE",
		Short: "Measure a model on recorded trajectories, or an adapter against its base",
		Long: `Ask a model each record's question, and print six metrics with their 95% confidence intervals, as
JSON. A comparison prints a table, and writes an HTML page. The same command again asks only for
what had not finished, however the first one ended.`,
		Example: `  dormouse react eval --agent-data-file gold.jsonl --model ollama/qwen3 --limit 200 --out runs.jsonl
  dormouse react eval --agent-data-file gold.jsonl --model-path Qwen/Qwen3-0.6B --adapter-path lora --compare-base
  dormouse react eval --agent-data-file gold.jsonl --replay`,
		Annotations: about{
			takes: takesReAct,
			json: "the metrics. With `--compare-base`: `records`, `base`, `adapter`, `difference`, `failed`, `report`. " +
				"With `--replay` and no `--out`: the metrics and `replays`",
		}.annotations(),
		Args: cobra.NoArgs,
		RunE: e.run,
	}
	flags := cmd.Flags()
	flags.IntVar(&e.req.Limit, "limit", 0, "take only this many records, from the start (default: all)")
	flags.IntVar(&e.req.Concurrency, "concurrency", 4, fmt.Sprintf("how many records run at once, up to %d", limits.MaxConcurrency))
	flags.StringVarP((*string)(&e.req.Out), "out", "o", "", "a `file` that gets a line of JSON for each record")
	flags.BoolVar(&e.req.Fresh, "fresh", false, "discard what these records have finished, and ask for all of them again")
	flags.BoolVar(&e.req.Compare, "compare-base", false, "run the model without its adapter too, and compare the two")
	flags.StringVar((*string)(&e.req.Report), "report", "", "the HTML `file` that --compare-base writes (default: a name that it prints)")
	flags.BoolVar(&e.replay, "replay", false, "run the tools on the recorded actions, with no model, and print a line for each record")
	addReActFlags(cmd, &e.req.ReActRequest, &e.req.File)
	return cmd
}

// check refuses what is wrong with the flags alone.
func (e *evalCmd) check(cmd *cobra.Command) error {
	if err := checkOut(cmd, &e.req.Out, e.req.File, e.req.Input.KB); err != nil {
		return err
	}
	switch {
	case cmd.Flags().Changed("limit") && e.req.Limit < 1:
		return aboveZero("limit", e.req.Limit)
	case e.replay:
		return checkReplayFlags(e.cli)
	case e.req.Out == outfile.Stdout:
		return app.Invalidf("--out: standard output is for the metrics: name a file")
	case e.settings.GivenAsFlag("report") && !e.req.Compare:
		return app.Invalidf("--report is the page of a comparison: give --compare-base, or drop it")
	case e.req.Compare && e.req.Report == outfile.Stdout:
		return app.Invalidf("--report: standard output is for the metrics: name a file")
	}
	shared := e.req.Input
	shared.Query = "each record's"
	return cmp.Or(checkConcurrency(e.req.Concurrency), checkReActFlags(shared))
}

func (e *evalCmd) run(cmd *cobra.Command, _ []string) error {
	if err := e.check(cmd); err != nil {
		return err
	}
	if e.replay {
		return e.replayAll(cmd.Context())
	}
	outcome, err := evaluation.Run(cmd.Context(), e.app, e.req, render.NewTrialView(e.stderr))
	if err != nil {
		return err
	}
	failures := e.listFailures(outcome.Unfinished())
	switch {
	case !outcome.Measured():
		return failures
	case e.req.Compare:
		return errors.Join(e.printComparison(outcome), failures)
	}
	return errors.Join(failures, render.JSON(e.stdout, outcome.Metrics()))
}

// listFailures names the first records whose runs failed, and returns an error if there are any.
func (e *evalCmd) listFailures(failed []*eval.Case) error {
	const listed = 5
	if len(failed) == 0 {
		return nil
	}
	for _, c := range failed[:min(len(failed), listed)] {
		e.app.Notef("record %s: %v", c.Record.Name(), c.Failure)
	}
	return fmt.Errorf("%s failed, which no metric counts: the same command tries those again", phrase.Count(len(failed), "run"))
}

func (e *evalCmd) printComparison(outcome evaluation.Outcome) error {
	comparison, err := outcome.Compare()
	switch {
	case comparison.Records == 0:
		return err
	case e.settings.JSON:
		err = errors.Join(render.JSON(e.stdout, comparison), err)
	default:
		render.Comparison(e.stdout, comparison.Comparison)
	}
	if err == nil {
		render.Note(e.stderr, "the chart, and the records where they differ: %s", comparison.Report)
	}
	return err
}

// replayAll prints a line for each record. The metrics go to standard output only if those do not.
func (e *evalCmd) replayAll(ctx context.Context) error {
	switch replays, err := evaluation.ReplayAll(ctx, e.app, e.req); {
	case err != nil:
		return err
	case e.req.Out.Named():
		return render.JSON(e.stdout, replays.Summary)
	case e.settings.JSON:
		return render.JSON(e.stdout, replays)
	default:
		return errors.Join(plainjson.WriteLines(e.stdout, replays.Lines), render.JSON(e.stderr, replays.Summary))
	}
}
