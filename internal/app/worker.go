package app

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/prompt/mlflow"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

// newWorker gives the process a worker with all that the settings, the config file and the environment name.
func (p *process) newWorker(c client.Client) error {
	own, err := p.ownProviders()
	if err != nil {
		return err
	}
	options, err := p.workerOptions(p.App, own)
	if err != nil {
		return err
	}
	p.worker, err = worker.New(c, p.conn.Store, p.workerConfig(), options...)
	if errors.As(err, new(*job.InputError)) || errors.As(err, new(*kernel.SandboxError)) {
		return Invalid(err)
	}
	p.reading.Store(&reading{app: p.App, providers: own, stamps: p.Settings.Stamps()})
	return err
}

// workerOptions returns the process's own options, those of an App's settings, and one for each provider.
func (p *process) workerOptions(a *App, own map[string]llm.Provider) ([]worker.Option, error) {
	options := append(slices.Concat(p.telemetry, p.linkOptions()), p.programOption())
	for name, provider := range own {
		options = append(options, worker.WithProvider(name, provider))
	}
	for _, section := range []func() ([]worker.Option, error){a.chainOptions, a.agentOptions, a.toolOptions} {
		some, err := section()
		if err != nil {
			return nil, err
		}
		options = append(options, some...)
	}
	return options, nil
}

func (a *App) workerConfig() worker.Config {
	settings := a.Settings
	cfg := worker.Config{
		DataDir:       settings.DataDir,
		TaskQueue:     settings.TaskQueue,
		Model:         settings.Model,
		Python:        settings.Python,
		Sandbox:       settings.Sandbox(),
		MaxKernels:    settings.MaxKernels,
		MaxJobTime:    settings.MaxJobTime,
		MinFreeMemory: settings.MinFreeMemory,
		Cluster:       !a.embedded(),
		Drain:         settings.Drain,
		Logger:        a.Logger,
		ResultModules: settings.ResultModules,
		Scheduler:     &settings.Scheduler,
	}
	if settings.Config != "" { // The modules of result classes are looked for beside the config file first.
		cfg.ResultPath = []string{filepath.Dir(settings.Config)}
	}
	return cfg
}

// resolveModel returns the provider that a worker with these settings would ask for a model, and its name for the model.
func (a *App) resolveModel(model string) (llm.Provider, string, error) {
	own, err := a.ownProviders()
	if err != nil {
		return nil, "", err
	}
	all, err := providers.Defaults()
	if err != nil {
		return nil, "", err
	}
	maps.Copy(all, own)
	return job.Resolve(all, model)
}

// ownProviders returns the providers that the settings add to [providers.Defaults], by name.
func (a *App) ownProviders() (map[string]llm.Provider, error) {
	own := map[string]llm.Provider{config.Local: a.LocalProvider(a.newConn())}
	for _, name := range slices.Sorted(maps.Keys(a.Settings.Providers)) {
		entry := a.Settings.Providers[name]
		if entry.APIKeyEnv != "" && os.Getenv(entry.APIKeyEnv) == "" { // This run may have no use for the provider.
			a.Warnf("provider %s has no key: set %s", name, entry.APIKeyEnv)
		}
		provider, err := providers.New(name, entry)
		if err != nil {
			return nil, Invalidf("providers.%s in %s: %w", name, a.Settings.Config, err)
		}
		own[name] = provider
	}
	return own, nil
}

// chainOptions tells a worker where to look prompts up, and where to write runs' results.
func (a *App) chainOptions() (options []worker.Option, _ error) {
	prompts, err := a.promptProviders()
	if err != nil {
		return nil, err
	}
	if len(prompts) > 0 {
		options = append(options, worker.WithPromptProvider(prompt.FirstOf(prompts...)))
	}
	if dir := a.Settings.ResultsDir; dir != "" {
		options = append(options, worker.WithFinalizer(worker.FileFinalizer(dir)))
	}
	return options, nil
}

// promptFolder reads the files that are not UTF-8 in the encoding that a run names, or else in this one.
func promptFolder(dir string, encoding textfile.Encoding) prompt.Provider {
	return prompt.ProviderFunc(func(ctx context.Context, id string) (api.Prompt, error) {
		return prompt.Folder(dir).Prompt(textfile.WithEncoding(ctx, cmp.Or(textfile.EncodingOf(ctx), encoding)), id)
	})
}

// promptProviders returns the places to look a prompt up in, in order.
func (a *App) promptProviders() (places []prompt.Provider, _ error) {
	given := a.Settings.Prompts
	if given.Folder != "" {
		places = append(places, promptFolder(given.Folder, a.Settings.Encoding))
	}
	cfg := mlflow.FromEnv()
	cfg.URL = cmp.Or(given.MLflow, cfg.URL)
	if scheme, _, _ := strings.Cut(strings.ToLower(cfg.URL), "://"); scheme != "http" && scheme != "https" {
		return places, nil
	}
	switch registry, err := mlflow.New(cfg); {
	case err == nil:
		return append(places, registry), nil
	case given.MLflow != "":
		return nil, Invalidf("prompts.mlflow in %s: %w", a.Settings.Config, err)
	default: // The variables may be meant for another program.
		a.Warnf("MLflow's prompts are out of reach: %v", err)
		return places, nil
	}
}

// agentOptions gives a worker the profiles, and the models' facts and the webhooks that go with them.
func (a *App) agentOptions() (options []worker.Option, _ error) {
	a.warnOfUnset(a.ownSummary())
	for name, agent := range a.Settings.Agents {
		options = append(options, worker.WithAgent(name, agent))
	}
	for name, facts := range a.Settings.Models {
		options = append(options, worker.WithModel(name, facts))
	}
	for _, name := range slices.Sorted(maps.Keys(a.Settings.Webhooks)) {
		entry := a.Settings.Webhooks[name]
		webhook := entry.Expand()
		if err := webhook.Validate(); err != nil { // All but its variables were checked as the file was read.
			return nil, Invalidf("webhooks.%s in %s, as filled in from %s: %w", name, a.Settings.Config, strings.Join(entry.Variables(), " and "), err)
		}
		options = append(options, worker.WithWebhook(name, webhook))
	}
	return options, nil
}

// toolOptions gives a worker the HTTP services and the MCP servers.
func (a *App) toolOptions() ([]worker.Option, error) {
	options := []worker.Option{worker.WithApproval(a.Settings.Approval()...)}
	for name, service := range a.Settings.HTTP {
		options = append(options, worker.WithService(name, service.Expand()))
	}
	for _, name := range slices.Sorted(maps.Keys(a.Settings.MCP)) {
		entry := a.Settings.MCP[name]
		for _, variable := range config.Unset(entry.Variables()) { // This run may have no use for the server.
			a.Warnf("MCP server %s lacks a value: set %s", name, variable)
		}
		options = append(options, worker.WithMCPServer(name, mcp.Server{
			Command: entry.Command,
			Args:    entry.Args,
			Env:     entry.Env.Expand(),
			Dir:     entry.Dir,
			URL:     entry.URL,
			Headers: entry.Headers.Expand(),
			Needs:   entry.Needs,
			Timeout: entry.Timeout,
		}))
	}
	return options, nil
}
