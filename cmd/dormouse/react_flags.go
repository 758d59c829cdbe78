package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
)

// reactFlags are what react and react eval share.
type reactFlags struct {
	input api.ReActInput
	kb    string
	local localFlags
}

func (f *reactFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.input.SystemPrompt, "system-prompt", "", "replaces the system prompt, which explains the format and lists the tools")
	flags.IntVar(&f.input.MaxSteps, "max-steps", defaults.ReActSteps, "how many generations a run may take")
	flags.IntVar(&f.input.MaxNewTokens, "max-new-tokens", defaults.MaxNewTokens, "how many tokens a generation may take")
	flags.StringVar(&f.kb, "kb", defaults.KB, "what retrieve_from_kb searches: a knowledge base's name, a file or a folder")
	flags.StringSliceVar(&f.input.MCPTools, "mcp-tools", nil, "more tools, each as `SERVER` or SERVER/TOOL, from the config file's MCP servers")
	f.local.bind(cmd)
}

func bindDataFile(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "agent-data-file", "", "a `file` of trajectories: a JSON list, or JSONL")
}

// check refuses what is wrong with the flags alone.
func (f *reactFlags) check() error {
	if err := cmp.Or(aboveZero("max-steps", f.input.MaxSteps), aboveZero("max-new-tokens", f.input.MaxNewTokens)); err != nil {
		return err
	}
	if err := f.input.Validate(); err != nil {
		return usageError{err}
	}
	return nil
}

func aboveZero(flag string, value int) error {
	if value < 1 {
		return usagef("--%s: got %d, want a whole number above zero", flag, value)
	}
	return nil
}

// reactInput settles the knowledge base and the model. It starts no engine.
func (a *cli) reactInput(ctx context.Context, f *reactFlags, local localFlags) (in api.ReActInput, err error) {
	in = f.input
	if in.SystemPrompt, err = a.settings.Encoding.Argument(in.SystemPrompt); err != nil {
		return in, usagef("--system-prompt: %w", err)
	}
	if !a.settings.Given("max-new-tokens") { // The default gives way where the user's own would not.
		in.MaxNewTokens = 0
	}
	if in.KB, err = a.pickKB(ctx, f.kb); err != nil {
		return in, err
	}
	if in.Model, err = a.app.PickModel(ctx, local.LocalFlags); err != nil || a.settings.Address != "" {
		return in, err // An outside worker has its own providers, and its own default.
	}
	c, err := wrap(a.app.FindEngine(ctx))
	if err != nil {
		return in, err
	}
	defer c.Close()
	in.Model = cmp.Or(in.Model, c.Engine.Model)
	if _, isLocal := a.settings.LocalName(in.Model); isLocal {
		return in, nil
	}
	if in.Model == "" {
		return in, usagef("no model is set: give --model, such as ollama/qwen3, or --model-path with a folder, a GGUF file or a hub id")
	}
	return in, a.app.CheckModel(ctx, c.Conn, in.Model)
}
