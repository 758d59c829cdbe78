package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func (a *cli) reactCommand() *cobra.Command {
	var (
		flags            reactFlags
		id, sample, file string
	)
	cmd := &cobra.Command{
		Use:   "react [QUERY]",
		Short: "Run a loop of Thought, Action and Observation, or replay a recorded one",
		Long: "Have a model answer a question with tools, and print the run as JSON. The query is an argument or\n" +
			"--query, and \"-\" reads standard input. Steps go to standard error. Ctrl-C cancels the run.\n\n" +
			"With --replay-sample-id, run the tools on a recorded trajectory instead. That needs no model.",
		Example: "  dormouse react --model ollama/qwen3 --query \"What is 70 * 7.5?\"\n" +
			"  dormouse react --model-path Qwen/Qwen3-0.6B --adapter-path lora --kb medical.jsonl \"What causes gout?\"\n" +
			"  dormouse react --replay-sample-id agent-calculator-00000 --agent-data-file gold.json",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if sample != "" {
				return a.replaySample(cmd.Context(), sample, file, flags.kb, args)
			}
			if a.settings.GivenAsFlag("agent-data-file") || a.settings.GivenAsFlag("replay-sample-id") {
				return usagef("a replay needs --replay-sample-id and --agent-data-file: give both, or run every record with `dormouse react eval`")
			}
			if flags.input.Query, err = a.readQuery(flags.input.Query, args); err != nil {
				return err
			}
			if !cmd.Flags().Changed("id") {
				id = newName("react")
			}
			return blameReAct(id, a.runReAct(cmd.Context(), id, &flags))
		},
	}
	flags.bind(cmd)
	cmd.Flags().StringVarP(&flags.input.Query, "query", "q", "", `the question, or "-" for standard input`)
	cmd.Flags().StringVar(&id, "id", "", "the run's id; the same command joins a run that is under way (default: a new one)")
	cmd.Flags().StringVar(&sample, "replay-sample-id", "", "the `id` of a record to replay")
	bindDataFile(cmd, &file)
	cmd.AddCommand(a.evalCommand())
	return cmd
}

func (a *cli) readQuery(flag string, args []string) (string, error) {
	switch {
	case len(args) > 0 && a.settings.GivenAsFlag("query"):
		return "", usagef("there is a query in --query, and another in the argument %.40q: put one query in quotes", args[0])
	case len(args) > 0:
		return a.readText(args[0])
	case flag == "":
		return "", usagef("there is no query: give --query, or --replay-sample-id with --agent-data-file")
	}
	return a.readText(flag)
}

// runReAct starts a run or joins it, and shows it to its end.
func (a *cli) runReAct(ctx context.Context, id string, f *reactFlags) error {
	if err := cmp.Or(limits.CheckID(id), f.check()); err != nil {
		return err
	}
	in, err := a.reactInput(ctx, f, f.local)
	if err != nil {
		return err
	}
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	run, err := c.starter().StartReAct(ctx, id, in)
	if err != nil {
		return err
	}
	defer a.announceRun(ctx, c, "run", run)()
	result, ending := followRun(ctx, a, run, func(ctx context.Context) (api.ReActResult, error) {
		return run.Follow(ctx, func(step api.ReActStep) { render.Step(a.stderr, step) })
	})
	failure, _ := errors.AsType[*starter.RunError](ending)
	switch {
	case ending != nil && failure == nil:
		return fmt.Errorf("%w\n  to join the run while it is under way, give the same command with --id %s", ending, render.Quote(id))
	case failure != nil && failure.Type == api.ErrorInvalidInput:
		return ending
	}
	if err := render.JSON(a.stdout, result); err != nil {
		return err
	}
	if ending == nil && !result.Completed {
		return errors.New(result.Error)
	}
	return ending
}

// blameReAct gives an error from package starter its exit status, and its mend.
func blameReAct(id string, err error) error {
	failure, _ := errors.AsType[*starter.RunError](err)
	switch {
	case errors.Is(err, starter.ErrBusy):
		return usagef("%s is under way with another query or other settings: give those, or another --id", render.Quote(id))
	case errors.Is(err, starter.ErrInvalid), failure != nil && failure.Type == api.ErrorInvalidInput:
		return usageError{err}
	}
	return err
}
