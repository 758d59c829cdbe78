package main

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/prompt/mlflow"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

// workerOptions gives a worker all the parts that the config file and the environment name.
func (a *cli) workerOptions() ([]worker.Option, error) {
	options, err := a.providerOptions()
	if err != nil {
		return nil, err
	}
	prompts, err := a.promptProviders()
	if err != nil {
		return nil, err
	}
	if len(prompts) > 0 {
		options = append(options, worker.WithPromptProvider(prompt.FirstOf(prompts...)))
	}
	if dir := a.settings.ResultsDir; dir != "" {
		options = append(options, worker.WithFinalizer(worker.FileFinalizer(dir)))
	}
	agents, err := a.agentOptions()
	return slices.Concat(options, a.mcpOptions(), agents), err
}

// agentOptions gives a worker the profiles, and the models' facts, services and webhooks that go with them.
func (a *cli) agentOptions() (options []worker.Option, _ error) {
	a.warnOfLacks(a.ownRoster()) // Not an error: this run may have no use for them.
	for name, agent := range a.settings.Agents {
		options = append(options, worker.WithAgent(name, worker.Agent(agent)))
	}
	for name, facts := range a.settings.Models {
		options = append(options, worker.WithModel(name, facts))
	}
	for name, service := range a.settings.HTTP {
		options = append(options, worker.WithService(name, service.Expand()))
	}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Webhooks)) {
		entry := a.settings.Webhooks[name]
		webhook := entry.Expand()
		if err := webhook.Validate(); err != nil { // All but its variables were checked as the file was read.
			return nil, usagef("webhooks.%s in %s, as filled in from %s: %w", name, a.settings.Config, strings.Join(entry.Variables(), " and "), err)
		}
		options = append(options, worker.WithWebhook(name, webhook))
	}
	return options, nil
}

func (a *cli) mcpOptions() []worker.Option {
	options := []worker.Option{worker.WithApproval(a.settings.Approval()...)}
	for _, name := range slices.Sorted(maps.Keys(a.settings.MCP)) {
		entry := a.settings.MCP[name]
		for _, variable := range entry.Variables() {
			// Not an error: this run may have no use for that server.
			if os.Getenv(variable) == "" {
				a.notef("warning: MCP server %s lacks a value: set %s", name, variable)
			}
		}
		options = append(options, worker.WithMCPServer(name, mcp.Server{
			Command: entry.Command,
			Args:    entry.Args,
			Env:     entry.Env.Expand(),
			Dir:     entry.Dir,
			URL:     entry.URL,
			Headers: entry.Headers.Expand(),
			Timeout: entry.Timeout,
		}))
	}
	return options
}

// promptProviders are the places to look a prompt up in, in order.
func (a *cli) promptProviders() (providers []prompt.Provider, err error) {
	given := a.settings.Prompts
	if given.Folder != "" {
		providers = append(providers, prompt.EncodedFolder(given.Folder, string(a.settings.Encoding)))
	}
	config := mlflow.FromEnv()
	config.URL = cmp.Or(given.MLflow, config.URL)
	if scheme, _, _ := strings.Cut(strings.ToLower(config.URL), "://"); scheme != "http" && scheme != "https" {
		return providers, nil
	}
	switch registry, err := mlflow.New(config); {
	case err == nil:
		return append(providers, registry), nil
	case given.MLflow != "":
		return nil, usagef("prompts.mlflow in %s: %w", a.settings.Config, err)
	default: // The variables may be meant for another program.
		a.notef("warning: MLflow's prompts are out of reach: %v", err)
		return providers, nil
	}
}

// resultPath is where a worker looks first for the modules of result classes.
func (a *cli) resultPath() []string {
	if a.settings.Config == "" {
		return nil
	}
	return []string{filepath.Dir(a.settings.Config)}
}
