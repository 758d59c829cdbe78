package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/render"
)

// evalFlags are those of react eval.
type evalFlags struct {
	reactFlags
	file                   string
	limit, concurrency     int
	out, report            outFile
	fresh, compare, replay bool
}

func (a *cli) evalCommand() *cobra.Command {
	var f evalFlags
	cmd := &cobra.Command{
		Use:   "eval --agent-data-file FILE",
		Short: "Measure a model on recorded trajectories, or an adapter against its base",
		Long: "Ask a model each record's question, and print six metrics with their 95% confidence intervals.\n" +
			"The same command again asks only for what had not finished, however the first one ended.",
		Example: "  dormouse react eval --agent-data-file gold.jsonl --model ollama/qwen3 --limit 200 --out runs.jsonl\n" +
			"  dormouse react eval --agent-data-file gold.jsonl --model-path Qwen/Qwen3-0.6B --adapter-path lora --compare-base\n" +
			"  dormouse react eval --agent-data-file gold.jsonl --replay",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.checkEval(cmd, &f); err != nil {
				return err
			}
			file, err := a.readDataFile(f.file, f.limit)
			if err != nil {
				return err
			}
			if err := file.Check(); err != nil {
				return usagef("--agent-data-file: %w", err)
			}
			a.noteNoKnowledge(file.Records, f.kb)
			if f.replay {
				return a.replayAll(cmd.Context(), file.Records, &f)
			}
			return a.evaluate(cmd.Context(), file.Records, &f)
		},
	}
	f.bind(cmd)
	bindDataFile(cmd, &f.file)
	flags := cmd.Flags()
	flags.IntVar(&f.limit, "limit", 0, "take only the first records, this many (default: all)")
	flags.IntVar(&f.concurrency, "concurrency", 4, fmt.Sprintf("how many records run at once, up to %d", limits.MaxConcurrency))
	flags.StringVarP((*string)(&f.out), "out", "o", "", "a `file` that gets a line of JSON for each record")
	flags.BoolVar(&f.fresh, "fresh", false, "discard what these records have finished, and ask for all of them again")
	flags.BoolVar(&f.compare, "compare-base", false, "run the model without its adapter too, and compare the two")
	flags.StringVar((*string)(&f.report), "report", "", "the HTML `file` that --compare-base writes (default: a name that it prints)")
	flags.BoolVar(&f.replay, "replay", false, "run the tools on the recorded actions, with no model, and print a line for each record")
	return cmd
}

// checkEval refuses what is wrong with the flags alone.
func (a *cli) checkEval(cmd *cobra.Command, f *evalFlags) error {
	if f.out.is(os.Stdout) { // Behind it may be a file that the shell has opened, which must not be replaced.
		f.out = "-"
	}
	given := cmd.Flags().Changed
	switch {
	case given("limit") && f.limit < 1:
		return aboveZero("limit", f.limit)
	case given("out") && f.out == "":
		return usagef("--out is empty: name a file")
	case f.replay:
		return cmp.Or(a.checkReplay(), f.out.check(f.file, f.kb))
	case f.out == "-":
		return usagef("--out: standard output is for the metrics: name a file")
	case f.concurrency < 1 || f.concurrency > limits.MaxConcurrency:
		return usagef("--concurrency: got %d, want 1 to %d", f.concurrency, limits.MaxConcurrency)
	case a.settings.GivenAsFlag("report") && !f.compare:
		return usagef("--report is the page of a comparison: give --compare-base, or drop it")
	}
	settings := f.reactFlags
	settings.input.Query = "each record's"
	return cmp.Or(settings.check(), f.checkReport(), f.checkOutsideKB(), f.out.check(f.file, f.kb))
}

// evaluate runs the trials one after the other, so that one model is in memory at a time.
func (a *cli) evaluate(ctx context.Context, records []dataset.Record, f *evalFlags) error {
	trials, err := a.planTrials(ctx, records, f)
	if err != nil {
		return err
	}
	log, err := a.openEvalLog(f.out, trials, f.fresh)
	if err != nil {
		return err
	}
	a.noteUngraded(records)
	if err := errors.Join(a.runTrials(ctx, trials, log, f), log.close()); err != nil {
		return err
	}
	failures := a.listFailures(trials)
	if slices.ContainsFunc(trials, func(t *eval.Trial) bool { return t.Tally().Completed == 0 }) {
		return failures // No metric can be told from no records.
	}
	if f.compare {
		return errors.Join(a.printComparison(trials[0], trials[1], f), failures)
	}
	return errors.Join(failures, render.JSON(a.stdout, struct {
		eval.Summary
		Failed int    `json:"failed"`
		Model  string `json:"model"`
	}{trials[0].Summary(), trials[0].Tally().Failed, trials[0].Model}))
}

// noteUngraded warns of records that hold a metric down, whatever the model does.
func (a *cli) noteUngraded(records []dataset.Record) {
	ungraded := 0
	for _, record := range records {
		if record.Answer == "" {
			ungraded++
		}
	}
	if ungraded > 0 {
		a.notef("warning: there is no Final Answer in %d of %s: exact_match counts each as a miss", ungraded, render.Count(len(records), "record"))
	}
}

// noteNoKnowledge warns of searches that can only come back empty, which counts as a success.
func (a *cli) noteNoKnowledge(records []dataset.Record, kb string) {
	searches := slices.ContainsFunc(records, func(r dataset.Record) bool { return r.Tool() == "retrieve_from_kb" })
	if searches && cmp.Or(kb, defaults.KB) == defaults.KB && a.knowledge().Check(defaults.KB) != nil {
		a.notef("warning: records call retrieve_from_kb, and there is no knowledge base: give --kb, or run `dormouse kb add`")
	}
}

// listFailures names the first records that have no result, and returns an error if there are any.
func (a *cli) listFailures(trials []*eval.Trial) error {
	const listed = 5
	failed := 0
	for _, c := range allCases(trials) {
		if c.Result != nil {
			continue
		}
		if failed++; failed <= listed {
			a.notef("record %s: %v", c.Record.Name(), c.Failure)
		}
	}
	if failed == 0 {
		return nil
	}
	return fmt.Errorf("%s failed, which no metric counts: the same command tries those again", render.Count(failed, "run"))
}

func allCases(trials []*eval.Trial) (cases []*eval.Case) {
	for _, t := range trials {
		cases = append(cases, t.Cases...)
	}
	return cases
}
