package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/evaluation"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

type reactCmd struct {
	*cli
	req              runs.ReActRequest
	id, sample, file string
}

const takesReAct = startsEngine | takesModel | takesEncoding

func reactCommand(c *cli) *cobra.Command {
	r := &reactCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "react [QUERY]",
		Short: "Run a loop of Thought, Action and Observation, or replay a recorded one",
		Long: `Have a model answer a question with tools. Each step goes to standard error. The result goes to
standard output as JSON, however the run ends, and the exit status is 1 unless it has a final answer.
Ctrl-C cancels the run.

With --replay-sample-id, run the built-in tools on a recorded trajectory instead. That needs no model
and no engine.`,
		Example: `  dormouse react --model ollama/qwen3 "What is 70 * 7.5?"
  dormouse react --model-path Qwen/Qwen3-0.6B --adapter-path lora --kb medical.jsonl "What causes gout?"
  dormouse react --replay-sample-id agent-calculator-00000 --agent-data-file gold.json`,
		Annotations: about{takes: takesReAct, json: "the [result](react.md), as without it"}.annotations(),
		Args:        cobra.MaximumNArgs(1),
		RunE:        r.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&r.req.Input.Query, "query", "q", "", "the question, in place of QUERY; - is standard input for both")
	flags.StringVar(&r.id, "id", "", "the run's id; the same command joins a run that is under way, and replaces one that has ended (default: a new one)")
	flags.StringVar(&r.sample, "replay-sample-id", "", "the `id` of a record to replay")
	addReActFlags(cmd, &r.req, &r.file)
	cmd.AddCommand(evalCommand(c))
	return cmd
}

// addReActFlags declares the flags that react and react eval share.
func addReActFlags(cmd *cobra.Command, req *runs.ReActRequest, dataFile *string) {
	flags := new(pflag.FlagSet)
	flags.StringVar(dataFile, "agent-data-file", "", "a `file` of recorded trajectories: a JSON list, or JSONL")
	flags.StringVar(&req.Input.SystemPrompt, "system-prompt", "", "replaces the system prompt, which explains the format and lists the tools")
	flags.IntVar(&req.Input.MaxSteps, "max-steps", defaults.ReActSteps, "how many generations a run may take")
	flags.IntVar(&req.Input.MaxNewTokens, "max-new-tokens", defaults.MaxNewTokens, "how many tokens a generation may take")
	flags.StringVar(&req.Input.KB, "kb", defaults.KB, "what retrieve_from_kb searches: a knowledge base's name, a file or a folder")
	flags.StringSliceVar(&req.Input.MCPTools, "mcp-tools", nil, "more tools from the config file's MCP servers, each as `SERVER` or SERVER/TOOL, with commas between")
	addContextFlag(flags, &req.Input.Context)
	addFlagGroup(cmd, "ReAct flags", flags)
	addLocalFlags(cmd, &req.Local)
}

// checkReActFlags refuses what is wrong with the shared flags alone.
func checkReActFlags(in api.ReActInput) error {
	return cmp.Or(aboveZero("max-steps", in.MaxSteps), aboveZero("max-new-tokens", in.MaxNewTokens), app.Invalid(in.Validate()))
}

func aboveZero(flag string, value int) error {
	if value < 1 {
		return app.Invalidf("--%s: got %d, want a whole number above zero", flag, value)
	}
	return nil
}

func (r *reactCmd) run(cmd *cobra.Command, args []string) (err error) {
	query := r.req.Input.Query
	switch {
	case r.sample != "":
		return r.replay(cmd.Context(), args)
	case r.settings.GivenAsFlag("agent-data-file") || r.settings.GivenAsFlag("replay-sample-id"):
		return app.Invalidf("a replay needs --replay-sample-id and --agent-data-file: give both, or run every record with `dormouse react eval`")
	case len(args) > 0 && r.settings.GivenAsFlag("query"):
		return app.Invalidf("there is a query in --query, and another in the argument %.40q: put one query in quotes", args[0])
	case len(args) > 0:
		query = args[0]
	case query == "":
		return app.Invalidf("there is no query: give --query, or --replay-sample-id with --agent-data-file")
	}
	r.req.Input.Query, err = r.readText(query)
	if err != nil {
		return err
	}
	if !cmd.Flags().Changed("id") {
		r.id = newName("react")
	}
	if err := cmp.Or(limits.CheckID(r.id), checkReActFlags(r.req.Input)); err != nil {
		return err
	}
	return r.start(cmd.Context())
}

// start starts the run or joins it, and shows it to its end.
func (r *reactCmd) start(ctx context.Context) error {
	in, err := runs.PlanReAct(ctx, r.app, r.req)
	if err != nil {
		return err
	}
	conn, err := r.app.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	run, err := runs.Client{App: r.app, Conn: conn}.StartReAct(ctx, r.id, in)
	if err != nil {
		return err
	}
	defer announceRun(ctx, r.cli, "run", run.Run, nil)()
	result, ending := run.Follow(ctx, func(step api.ReActStep) { render.Step(r.stderr, step) })
	if result == nil {
		return ending
	}
	return cmp.Or(render.JSON(r.stdout, result), ending)
}

func (r *reactCmd) replay(ctx context.Context, args []string) error {
	if len(args) > 0 {
		return app.Invalidf("a replay takes its query from the record: drop %.40q", args[0])
	}
	if err := checkReplayFlags(r.cli); err != nil {
		return err
	}
	replay, err := evaluation.ReplayOne(ctx, r.app, r.file, r.sample, r.req.Input.KB)
	if err != nil {
		return err
	}
	if err := render.JSON(r.stdout, replay); err != nil || replay.Completed {
		return err
	}
	return errors.New("the recorded trajectory has no final answer")
}

// checkReplayFlags refuses flags that a replay could only ignore. It lets a variable or the config file be,
// since those may be meant for other commands.
func checkReplayFlags(c *cli) error {
	for _, name := range []string{
		"model", "model-path", "adapter-path", "base-only", "load-in-4bit", "trust-remote-code",
		"query", "id", "system-prompt", "max-steps", "max-new-tokens", "mcp-tools",
		"compare-base", "report", "concurrency", "fresh",
	} {
		if c.settings.GivenAsFlag(name) {
			return app.Invalidf("--%s has no use in a replay, which runs the built-in tools on recorded actions and asks no model: drop it", name)
		}
	}
	// These only get a warning, as they are often in an alias for every command.
	for _, name := range slices.Concat([]string{"address", "store", "task-queue"}, slices.Sorted(maps.Keys(c.settings.WorkerValues()))) {
		if c.settings.GivenAsFlag(name) {
			c.app.Warnf("--%s has no use in a replay, which needs no engine", name)
		}
	}
	return nil
}

// listTrajectories is ls --react.
func listTrajectories(ctx context.Context, c *cli, conn *app.Conn) error {
	type summary struct {
		ID        string     `json:"id"`
		Status    api.Status `json:"status"`
		Query     string     `json:"query"`
		Model     string     `json:"model"`
		Purpose   string     `json:"purpose,omitempty"`
		Completed bool       `json:"completed"`
		Usage     api.Usage  `json:"usage"`
		UpdatedAt time.Time  `json:"updated_at"`
	}
	switch list, err := runs.Trajectories(ctx, conn.Store); {
	case err != nil:
		return err
	case c.settings.JSON:
		summaries := make([]summary, len(list))
		for i, r := range list {
			summaries[i] = summary{r.ID, r.Status, r.Input.Query, r.Input.Model, r.Input.Purpose, r.Result.Completed, r.Usage, r.UpdatedAt}
		}
		return render.JSON(c.stdout, summaries)
	case len(list) == 0:
		render.Note(c.stderr, "no ReAct runs yet: start one with `dormouse react`")
	default:
		render.Trajectories(c.stdout, list, time.Now())
	}
	return nil
}

// showTrajectory is show, for the id of a ReAct run.
func showTrajectory(ctx context.Context, c *cli, conn *app.Conn, id string, tail int) error {
	run, err := conn.Store.Trajectory(ctx, id)
	if err != nil {
		return err
	}
	if tail > 0 {
		return app.Invalidf("--tail is for sessions, and %s is a ReAct run: drop it", phrase.Quote(id))
	}
	if !c.settings.JSON {
		return render.Trajectory(c.stdout, run, time.Now())
	}
	run.Result.Steps = append([]api.ReActStep{}, run.Result.Steps...) // In JSON, none is [].
	return render.JSON(c.stdout, struct {
		ID     string         `json:"id"`
		Status api.Status     `json:"status"`
		Input  store.Question `json:"input"`
		api.ReActResult
		Usage api.Usage `json:"usage"`
	}{run.ID, run.Status, run.Input, run.Result, run.Usage})
}
