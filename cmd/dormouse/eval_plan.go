package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// planTrials returns the model's trial, after that of its base if they are to be compared.
func (a *cli) planTrials(ctx context.Context, records []dataset.Record, f *evalFlags) ([]*eval.Trial, error) {
	trial, model, err := a.planTrial(ctx, records, &f.reactFlags, f.local)
	switch {
	case err != nil:
		return nil, err
	case !f.compare:
		return []*eval.Trial{trial}, nil
	case model.BaseOnly:
		return nil, usagef("--compare-base runs the model with its adapter and without: drop --base-only")
	case !model.HasAdapter():
		return nil, usagef("--compare-base needs an adapter, on the embedded worker: give --model-path with --adapter-path")
	}
	bare, _ := f.local.Base()
	base, _, err := a.planTrial(ctx, records, &f.reactFlags, localFlags{bare})
	return []*eval.Trial{base, trial}, err
}

// planTrial also returns what a local model's name stands for.
func (a *cli) planTrial(ctx context.Context, records []dataset.Record, f *reactFlags, flags localFlags) (_ *eval.Trial, model local.Model, _ error) {
	in, err := a.reactInput(ctx, f, flags)
	if err != nil {
		return nil, model, err
	}
	if in.Model == "" {
		return nil, model, usagef("results are kept by model, and with --address the worker's is not known: give --model")
	}
	if name, isLocal := a.settings.LocalName(in.Model); isLocal && a.settings.Address == "" {
		if model, err = a.lookUpLocal(ctx, name); err != nil {
			return nil, model, err
		}
	}
	world, err := a.describeWorld(ctx, in, model)
	if err != nil {
		return nil, model, err
	}
	trial, err := eval.NewTrial(records, in, world)
	if err != nil {
		return nil, model, usagef("--agent-data-file: %w", err)
	}
	trial.Model = cmp.Or(localTitle(model), trial.Model)
	return trial, model, nil
}

func (a *cli) lookUpLocal(ctx context.Context, name string) (local.Model, error) {
	c, err := wrap(a.app.FindEngine(ctx))
	if err != nil {
		return local.Model{}, err
	}
	defer c.Close()
	return a.app.LocalProvider(c.Conn).Lookup(name)
}

// localTitle names a model by its files, which its name in workflow input does not show.
func localTitle(m local.Model) string {
	switch {
	case m.BaseOnly:
		return cmp.Or(m.Path, m.Adapter) + " (base only)"
	case m.Path != "" && m.Adapter != "":
		return m.Path + " + " + m.Adapter
	}
	return cmp.Or(m.Path, m.Adapter)
}

// describeWorld stands for what the input's names refer to today: files, and servers.
func (a *cli) describeWorld(ctx context.Context, in api.ReActInput, model local.Model) (string, error) {
	provider, name, _ := strings.Cut(in.Model, "/")
	paths := []string{model.Path}
	if !model.BaseOnly || filepath.Ext(model.Adapter) != ".gguf" { // A GGUF LoRA is nothing but weights.
		paths = append(paths, model.Adapter)
	}
	if provider == "scripted" {
		paths = append(paths, name)
	}
	files, err := eval.Fingerprint(model.BaseOnly, paths...)
	if err != nil {
		return "", fmt.Errorf("tell whether the model has changed: %w", err)
	}

	kb, err := a.knowledge().Digest(ctx, in.KB)
	if err != nil && !errors.Is(err, knowledge.ErrNoBase) {
		return "", err
	}

	servers := map[string]string{}
	keys := []string{"providers." + provider, providers.Find(provider).URLVariable}
	for _, tool := range in.MCPTools {
		server, _, _ := strings.Cut(tool, "/")
		keys = append(keys, "mcp."+server)
	}
	for _, key := range keys {
		if value := a.app.Environment()[key]; value != "" {
			servers[key] = value
		}
	}
	if err := a.checkEngineServers(ctx, keys, servers); err != nil {
		return "", err
	}
	// A provider's key and rate limits have no bearing on its answers.
	delete(servers, "providers."+provider)
	entry := a.settings.Providers[provider]
	return fmt.Sprint(model, files, kb, servers, entry.BaseURL, entry.ExtraBody, entry.ContextLength), nil
}

// checkEngineServers refuses an engine that would have one server answer under another's name.
func (a *cli) checkEngineServers(ctx context.Context, keys []string, servers map[string]string) error {
	if a.settings.Address != "" {
		return nil
	}
	lease, err := a.app.Folder().Find(ctx)
	if errors.Is(err, daemon.ErrNoEngine) {
		return nil
	} else if err != nil {
		return err
	}
	defer lease.Close()
	for _, key := range keys {
		if _, engineHas := lease.Secrets.Hashes[key]; engineHas && servers[key] == "" {
			return usagef("the running engine has %s, and results are kept by it: give this command the same, in its --config or its variables", key)
		}
	}
	if differing := lease.Secrets.Differing(servers); len(differing) > 0 {
		return usagef("the running engine was started with another %s, so it would measure something else: run `dormouse stop` first", strings.Join(differing, " and "))
	}
	return nil
}
