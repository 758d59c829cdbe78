package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func (a *cli) chainRunCommand() *cobra.Command {
	var flags chainFlags
	cmd := &cobra.Command{
		Use:   "run FILE|NAME",
		Short: "Run a chain, and print its result",
		Long: "Run a chain from a YAML or JSON file, or a saved one. The last task's result goes to standard\n" +
			"output, and a line for each task to standard error. With --each, the chain runs once for each row\n" +
			"of a file, and each row's outcome is a line of JSON.\n\n" +
			"--model replaces every task's model. Ctrl-C cancels the run, and `chain resume` goes on with it.",
		Example: "  dormouse chain run summary.yaml --var text=@report.txt\n" +
			"  dormouse chain run summary.yaml --model ollama/qwen3 --var text=\"Dormice sleep.\" --json\n" +
			"  dormouse chain run summary.yaml --each reports.csv --id reports --out summaries.jsonl",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveDefault, chainNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := flags.check(cmd)
			if err == nil {
				err = a.runChain(cmd.Context(), args[0], &flags)
			}
			return blameRun(flags.id, err)
		},
	}
	flags.bindInput(cmd)
	flags.bindFollowing(cmd)
	cmd.Flags().StringVar(&flags.each, "each", "", "a JSONL, CSV or .xlsx `file`: run the chain once a row, with the row as its variables")
	cmd.Flags().StringVar(&flags.sheet, "sheet", "", "the `name` of the sheet to read, if the workbook of --each has several")
	return cmd
}

func (a *cli) runChain(ctx context.Context, source string, f *chainFlags) error {
	if f.each == "" && a.settings.GivenAsFlag("concurrency") {
		return usagef("--concurrency is for the rows of a batch: drop it, or give --each")
	}
	in, err := a.chainInput(ctx, source, f)
	switch {
	case err != nil:
		return err
	case f.each != "":
		return a.runEach(ctx, in, f)
	}
	return a.attendChain(ctx, in, f)
}

func (a *cli) chainResumeCommand() *cobra.Command {
	var flags chainFlags
	cmd := &cobra.Command{
		Use:   "resume ID",
		Short: "Go on with a run or a batch, or follow one that is under way",
		Long: "Go on with a run or a batch from where it stopped, with the templates that it began with. Nothing\n" +
			"that completed is asked of the model again. --model replaces the model of what is left.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveNoFileComp, runIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags.id = args[0]
			err := flags.check(cmd)
			if err == nil {
				err = a.resumeChain(cmd.Context(), &flags)
			}
			if errors.Is(err, starter.ErrBusy) {
				return usagef("%[1]s is running, and takes no new settings: drop them, or first end it with `dormouse chain cancel %[1]s`", render.Quote(flags.id))
			}
			return blameRun(flags.id, err)
		},
	}
	flags.bindVars(cmd)
	flags.bindFollowing(cmd)
	return cmd
}

func (a *cli) resumeChain(ctx context.Context, f *chainFlags) error {
	vars, err := f.readVars("", a.settings.Encoding)
	if err != nil {
		return err
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	run, err := c.starter().Run(ctx, f.id)
	if err != nil {
		return err
	}
	in := api.ChainInput{Resume: true, Vars: vars, Encoding: string(a.settings.Encoding)}
	switch in.Model, err = a.flaggedModel(ctx, c, f.local); {
	case err != nil:
		return err
	case run.Concurrency > 0:
		return a.attendBatch(ctx, in, nil, f)
	case a.settings.GivenAsFlag("concurrency"):
		return usagef("--concurrency is for the rows of a batch, and %s is none: drop it", render.Quote(f.id))
	}
	return a.attendChain(ctx, in, f)
}

// attendChain starts a run or joins it, and shows it to its end.
func (a *cli) attendChain(ctx context.Context, in api.ChainInput, f *chainFlags) error {
	c, err := a.connectChains(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := f.storeAttachments(ctx, c); err != nil {
		return err
	}
	run, err := c.starter().StartChain(ctx, f.id, in)
	if err != nil {
		return err
	}
	if f.detach {
		return a.leaveRun(ctx, c, run, func(ctx context.Context) error { _, err := run.Result(ctx); return err })
	}
	defer a.announceRun(ctx, c, "run", run)()
	allKept := true
	show := func(end starter.TaskEnd) {
		allKept = allKept && end.Kept
		render.TaskEnd(a.stderr, end.Task, end.Kept)
	}
	result, ending := followRun(ctx, a, run, func(ctx context.Context) (api.Chain, error) { return run.Follow(ctx, show) })
	if result.Status == "" {
		return unseenEnd(f.id, ending)
	}
	if err := a.printResult(result, f.out); err != nil {
		return err
	}
	if len(result.Tasks) == 0 {
		return c.forgetRefused(ctx, f.id, ending)
	}
	render.ChainSummary(a.stderr, result)
	if allKept && ending == nil && !in.Resume {
		render.Note(a.stderr, "every task had completed before: --fresh runs them again")
	}
	return withResume(f.id, ending)
}

func (a *cli) printResult(result api.Chain, out outFile) error {
	var err error
	switch {
	case a.settings.JSON || out == "-":
		err = render.JSON(a.stdout, result)
	case result.Status == api.StatusCompleted:
		err = render.Value(a.stdout, result.Output)
	}
	if out.named() && len(result.Tasks) > 0 {
		err = errors.Join(err, out.write(result.ID, func(w io.Writer) error { return render.JSON(w, result) }))
	}
	return err
}
