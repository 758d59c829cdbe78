package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
)

// chainRunCmd serves chain run, resume and submit, each of which takes some of its flags.
type chainRunCmd struct {
	*cli
	req    runs.Request
	out    outfile.Path
	detach bool
}

const takesChain = startsEngine | takesModel | takesEncoding | takesPython

func chainRunCommand(c *cli) *cobra.Command {
	r := &chainRunCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "run FILE|NAME",
		Short: "Run a chain, and print its result",
		Long: `Run the chain in a YAML or JSON file, or else a saved chain, or else the chain of an earlier run.
The last task's result goes to standard output. With --each the chain runs once for each row, and
each row gives a line of JSON, in the input's order. Any one input file can be -, for standard input.
A folder gives a row for each file, with the variables {name} and {text}.

--limit tries a batch on its first rows, and says what all would cost. The same --id without it runs
the rest. A batch that spends its budget exits with 1, and goes on if you give a higher one.

--model replaces every task's model. DORMOUSE_MODEL and the config file serve only tasks with none.

Ctrl-C cancels the run. If the command is killed the run goes on, and the same command with the
same --id joins it.`,
		Example: `  dormouse chain run summary.yaml --var text=@report.txt
  dormouse chain run summary.yaml --each reports.csv --id reports --out summaries.jsonl
  dormouse chain run summary.yaml --each scans/ --id scans --limit 5
  dormouse chain run summary.yaml --each scans/ --id scans --budget-usd 20`,
		Annotations: about{
			takes: takesChain,
			json: "the whole chain, also if it failed. For a batch: `id`, `status`, `error`, `rows`, `running`, `completed`, `failed`, " +
				"`cancelled`, `usage`, perhaps `budget_spent`, a trial's `limit` and `estimate` and, without `--out`, the rows under `outcomes`. With `--detach`: `id`, `run_id`, `status`",
		}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(cobra.ShellCompDirectiveDefault, chainNames),
		RunE:              r.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&r.req.ID, "id", "", "the run's id; the same one again keeps what has completed and not changed (default: a new one)")
	flags.BoolVar(&r.req.Fresh, "fresh", false, "keep nothing that has completed")
	flags.StringVar(&r.req.Each, "each", "", "the `path` of a JSONL, CSV or .xlsx file of rows, or of a folder of files; a row's values beat the other variables")
	flags.StringVar(&r.req.Sheet, "sheet", "", "the `name` of the workbook's sheet to read (default: the one with a table)")
	r.addFollowingFlags(cmd)
	r.addInputFlags(cmd)
	return cmd
}

func chainResumeCommand(c *cli) *cobra.Command {
	r := &chainRunCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "resume ID",
		Short: "Go on with a run or a batch, or follow one that is under way",
		Long: `Go on with a run or a batch from where it stopped, with the templates that it began with. Nothing
that completed is asked of the model again. --model replaces the model of the tasks that are left.
A batch keeps its budget unless you give another. After a trial that completed, the rest of the rows run.`,
		Example:           "  dormouse chain resume reports --model openai/gpt-6.2-sol --out summaries.jsonl",
		Annotations:       about{takes: startsEngine | takesModel | takesEncoding, json: "the same as `chain run`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, runIDs),
		RunE:              r.resume,
	}
	r.addFollowingFlags(cmd)
	r.addInputFlags(cmd)
	return cmd
}

func chainSubmitCommand(c *cli) *cobra.Command {
	r := &chainRunCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "submit FILE|NAME",
		Short: "Leave a run pending, for the scheduler",
		Long: `Leave a run of a chain pending, and print its id. The scheduler starts pending runs a few at a time,
the highest priority first.`,
		Example:           "  dormouse chain submit summary.yaml --var text=@report.txt",
		Annotations:       about{takes: takesChain, json: "`id`, `status`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(cobra.ShellCompDirectiveDefault, chainNames),
		RunE:              r.submit,
	}
	cmd.Flags().StringVar(&r.req.ID, "id", "", "the run's id; one that has results needs --fresh (default: a new one)")
	cmd.Flags().BoolVar(&r.req.Fresh, "fresh", false, "keep nothing that has completed")
	r.addInputFlags(cmd)
	return cmd
}

func (r *chainRunCmd) addInputFlags(cmd *cobra.Command) {
	flags := new(pflag.FlagSet)
	flags.StringArrayVar(&r.req.Variables.Assignments, "var", nil,
		"a variable, as `NAME=VALUE`, or NAME=@FILE for a text, picture or PDF; @- is standard input, and @@ a plain @; repeatable")
	flags.StringArrayVar(&r.req.Variables.Files, "vars", nil, "a YAML or JSON `file` of variables, which --var beats; repeatable")
	addContextFlag(flags, &r.req.Context)
	addFlagGroup(cmd, "Chain variable flags", flags)
	addLocalFlags(cmd, &r.req.Local)
}

func (r *chainRunCmd) addFollowingFlags(cmd *cobra.Command) {
	flags := new(pflag.FlagSet)
	flags.IntVar(&r.req.Concurrency, "concurrency", 0,
		fmt.Sprintf("how many rows of a batch run at once, up to %d; a batch remembers it (default %d)", limits.MaxConcurrency, defaults.Concurrency))
	flags.Var(countFlag(&r.req.Limit, 5), "limit", "run only this many of a batch's rows, the first, as a trial")
	addBudgetFlags(flags, &r.req.Budget, "all the rows of a batch, in earlier runs too,")
	flags.StringVarP((*string)(&r.out), "out", "o", "", resultFileUsage)
	flags.BoolVarP(&r.detach, "detach", "d", false, "print the run's id and return; the run goes on")
	addFlagGroup(cmd, "Chain run flags", flags)
}

// check refuses what is wrong with the flags alone.
func (r *chainRunCmd) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	if err := checkConcurrency(r.req.Concurrency); given("concurrency") && err != nil {
		return err
	}
	if err := limits.CheckID(r.req.ID); given("id") && err != nil {
		return err
	}
	switch {
	case given("each") && r.req.Each == "":
		return app.Invalidf("--each is empty: name a JSONL, CSV or .xlsx file, or a folder")
	case r.req.Each == "" && r.req.Sheet != "":
		return app.Invalidf("--sheet is for the workbook of a batch: drop it, or give --each")
	case r.out != "" && r.detach:
		return app.Invalidf("--out needs the run's end, and --detach does not wait for it: drop one, and write the file later with `dormouse chain show ID --out FILE`")
	}
	r.req.Out = r.out
	return checkOut(cmd, &r.out, r.req.Inputs()...)
}

// batchFlag returns one of the flags given that only a batch takes, or "".
func (r *chainRunCmd) batchFlag() string {
	for _, name := range []string{"concurrency", "limit", "budget-tokens", "budget-usd"} {
		if r.settings.GivenAsFlag(name) {
			return "--" + name
		}
	}
	return ""
}

func checkConcurrency(n int) error {
	if n < 1 || n > limits.MaxConcurrency {
		return app.Invalidf("--concurrency: got %d, want 1 to %d", n, limits.MaxConcurrency)
	}
	return nil
}

func (r *chainRunCmd) run(cmd *cobra.Command, args []string) error {
	r.req.Source = args[0]
	if err := r.check(cmd); err != nil {
		return err
	}
	if flag := r.batchFlag(); r.req.Each == "" && flag != "" {
		return app.Invalidf("%s is for the rows of a batch: drop it, or give --each", flag)
	}
	work, err := runs.Plan(cmd.Context(), r.app, r.req)
	if err != nil {
		return err
	}
	defer work.Close()
	return runError(work.ID, r.start(cmd.Context(), work))
}

func (r *chainRunCmd) resume(cmd *cobra.Command, args []string) error {
	id := args[0]
	r.req.ID = id
	if err := r.check(cmd); err != nil {
		return err
	}
	work, err := runs.PlanResume(cmd.Context(), r.app, r.req)
	if err != nil {
		return runError(id, err)
	}
	if flag := r.batchFlag(); !work.Batch && flag != "" {
		return app.Invalidf("%s is for the rows of a batch, and %s is none: drop it", flag, phrase.Quote(id))
	}
	err = r.start(cmd.Context(), work)
	if errors.Is(err, starter.ErrBusy) {
		return app.Invalidf("%[1]s is running, and takes no new settings: drop them, or first end it with `dormouse chain cancel %[1]s`", phrase.Quote(id))
	}
	return runError(id, err)
}

func (r *chainRunCmd) submit(cmd *cobra.Command, args []string) error {
	r.req.Source = args[0]
	if err := r.check(cmd); err != nil {
		return err
	}
	work, err := runs.Plan(cmd.Context(), r.app, r.req)
	if err != nil {
		return err
	}
	client, err := runs.Connect(cmd.Context(), r.app)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Submit(cmd.Context(), work); err != nil {
		return runError(work.ID, err)
	}
	return r.reportLeft(work.ID, map[string]any{"id": work.ID, "status": api.StatusPending})
}

// reportLeft prints the id of a run that the command does not wait for.
func (r *chainRunCmd) reportLeft(id string, document any) error {
	render.Note(r.stderr, "to see how it stands: dormouse chain show %s", phrase.Quote(id))
	return r.report(id, document)
}

// start starts a run or a batch, or joins it, and then leaves it or shows it to its end.
func (r *chainRunCmd) start(ctx context.Context, work runs.Work) error {
	client, err := runs.Connect(ctx, r.app)
	if err != nil {
		return err
	}
	defer client.Close()
	if work.Batch {
		batch, err := client.StartBatch(ctx, work)
		if err != nil {
			return err
		}
		if r.detach {
			return r.leave(ctx, batch.Run)
		}
		return r.followBatch(ctx, batch, client.Starter())
	}
	run, err := client.StartChain(ctx, work)
	if err != nil {
		return err
	}
	if r.detach {
		return r.leave(ctx, run.Run)
	}
	return r.followChain(ctx, run, work.Input.Resume)
}

func (r *chainRunCmd) leave(ctx context.Context, run *runs.Run) error {
	if err := run.Detach(ctx); err != nil {
		return err
	}
	return r.reportLeft(run.ID(), map[string]any{"id": run.ID(), "run_id": run.RunID(), "status": api.StatusRunning})
}

// announceRun prints a run's id and its page. Until stop is called, it also says if the run stands still or
// is being cancelled. Progress is the bar that may be drawn meanwhile, or nil.
func announceRun(ctx context.Context, c *cli, kind string, run *runs.Run, progress *render.Progress) (stop func()) {
	line := kind + " " + phrase.Quote(run.ID())
	if page := run.URL(); page != "" {
		line += " · " + page
	}
	render.Note(c.stderr, "%s", line)
	run.Cancelling = func() { render.Cancelling(c.stderr, progress) }
	ctx, stop = context.WithCancel(ctx)
	go func() {
		if err := run.AwaitOutage(ctx); err != nil {
			fmt.Fprintln(c.stderr) // The bar may have the line.
			c.app.Notef("%v", err)
		}
	}()
	return stop
}

func (r *chainRunCmd) followChain(ctx context.Context, run runs.Chain, resumed bool) error {
	defer announceRun(ctx, r.cli, "run", run.Run, nil)()
	allKept := true
	result, ending := run.Follow(ctx, func(end starter.TaskEnd) {
		allKept = allKept && end.Kept
		render.TaskEnd(r.stderr, end.Task, end.Kept)
	})
	var printed error
	switch {
	case result.Status == "":
		return ending
	case r.settings.JSON || r.out == outfile.Stdout:
		printed = render.JSON(r.stdout, result)
	case result.Status == api.StatusCompleted:
		printed = render.Value(r.stdout, result.Output)
	}
	if len(result.Tasks) == 0 {
		return cmp.Or(printed, ending)
	}
	written := writeResult(r.out, result.ID, func(w io.Writer) error { return render.JSON(w, result) })
	if err := errors.Join(printed, written); err != nil {
		return err
	}
	render.ChainSummary(r.stderr, result)
	if allKept && ending == nil && !resumed {
		render.Note(r.stderr, "every task had completed before: --fresh runs them again")
	}
	return ending
}

func (r *chainRunCmd) followBatch(ctx context.Context, batch runs.Batch, source results.Source) error {
	view := batchView{r, render.NewProgress(r.stderr), results.NewLines(source, batch.ID())}
	defer announceRun(ctx, r.cli, "batch", batch.Run, view.progress)()
	result, ending := batch.Follow(ctx, view)
	view.progress.Clear()
	if result.Status == "" {
		return ending
	}
	ctx = context.WithoutCancel(ctx) // The rows are written after Ctrl-C too.
	written := view.writeRest(ctx, result)
	render.BatchSummary(r.stderr, result.Status, result.Tally)
	render.Trial(r.stderr, result)
	if view.lines.Unseen > 0 {
		r.app.Warnf("in %s the model could not be shown a file, which the row's line names under unseen: "+
			"run them again with --fresh and a model that takes it", phrase.Count(view.lines.Unseen, "row"))
	}
	failures, err := results.Failures(ctx, source, result.ID, result.Tally)
	render.FailedRows(r.stderr, failures, result.Tally)
	return errors.Join(written, err, ending)
}

// batchView is the [runs.BatchView] of a terminal. Rows are results, and the rest is progress.
type batchView struct {
	*chainRunCmd
	progress *render.Progress
	lines    *results.Lines
}

func (v batchView) Begun(kept, again int) { render.KeptRows(v.stderr, kept, again) }

func (v batchView) Update(ctx context.Context, tally api.Tally) error {
	if !v.out.Named() && !v.settings.JSON {
		if render.IsTerminal(v.stdout) {
			v.progress.Clear()
		}
		if err := v.lines.WriteEnded(ctx, v.stdout); err != nil {
			return err
		}
	}
	if limit := v.req.Limit; limit > 0 {
		tally.Rows = min(tally.Rows, max(limit, tally.Completed+tally.Failed+tally.Running))
	}
	v.progress.Update(tally, time.Now())
	return nil
}

// writeRest writes the rows that Update has not, and with --json the result.
func (v batchView) writeRest(ctx context.Context, result api.BatchResult) error {
	switch {
	case v.out.Named():
		err := writeResult(v.out, result.ID, func(w io.Writer) error { return v.lines.WriteRest(ctx, w) })
		if err != nil || !v.settings.JSON {
			return err
		}
		return render.JSON(v.stdout, result)
	case v.settings.JSON:
		return v.lines.WriteDocument(ctx, v.stdout, result)
	}
	return v.lines.WriteRest(ctx, v.stdout)
}
