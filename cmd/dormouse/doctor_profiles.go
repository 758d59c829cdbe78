package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/render"
)

// examineProfiles checks the config file's profiles, and the services and webhooks that they use.
// It calls no tool and posts to no webhook.
func (a *cli) examineProfiles(ctx context.Context) render.Check {
	var faults []error
	names := slices.Sorted(maps.Keys(a.settings.Agents))
	for _, name := range names {
		for _, err := range a.profileFaults(ctx, a.settings.Agents[name]) {
			faults = append(faults, fmt.Errorf("agents.%s: %w", name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Webhooks)) {
		if err := a.settings.Webhooks[name].Expand().Validate(); err != nil {
			faults = append(faults, fmt.Errorf("webhooks.%s: %w", name, err))
		}
	}
	if len(faults) > 0 {
		return failed(errors.Join(faults...))
	}
	own := a.ownRoster()
	doubts := own.lacks()
	for _, name := range names {
		if warning := own.Profiles[name].Warning; warning != "" {
			doubts = append(doubts, warning)
		}
	}
	if len(doubts) > 0 {
		return doubted(strings.Join(doubts, "\n"), "change the config file, or the settings and variables that the worker starts with")
	}
	return passed("%s", cmp.Or(strings.Join(names, ", "), "none; `dormouse init` writes a config file with examples"))
}

func (a *cli) profileFaults(ctx context.Context, agent config.Agent) []error {
	faults := []error{a.probeWorkbench(ctx, agent)}
	for _, tool := range agent.Tools {
		name, _, _ := strings.Cut(tool, "/")
		_, server := a.settings.MCP[name]
		if _, service := a.settings.HTTP[name]; !server && !service {
			faults = append(faults, fmt.Errorf("there is no tool %q: add it under mcp or http", name))
		}
	}
	models := []string{agent.Model}
	if agent.Review.Model != nil {
		models = append(models, agent.Review.Model.Model)
	}
	if agent.Model == "" && a.settings.Model != "" { // The model's own check has probed it.
		faults = append(faults, a.checkPrice(new(connection), anchorScript(a.settings.Model), agent.Budget))
	}
	for _, model := range slices.Compact(models) {
		if model != "" {
			_, err := a.quiet().probeModel(ctx, model)
			faults = append(faults, err, a.checkPrice(new(connection), model, agent.Budget))
		}
	}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// probeWorkbench checks a profile's Python and sandbox, where they are not the worker's own.
func (a *cli) probeWorkbench(ctx context.Context, agent config.Agent) error {
	if agent.Python == "" && len(agent.AllowRead)+len(agent.AllowWrite) == 0 {
		return nil
	}
	sandbox := a.settings.Sandbox()
	sandbox.AllowRead = slices.Concat(sandbox.AllowRead, agent.AllowRead)
	sandbox.AllowWrite = slices.Concat(sandbox.AllowWrite, agent.AllowWrite)
	bench, err := kernel.New(kernel.Config{Dir: a.settings.DataDir, Python: cmp.Or(agent.Python, a.settings.Python), Sandbox: sandbox})
	if err != nil {
		return err
	}
	defer bench.Close()
	if _, err := bench.Check(ctx); err != nil {
		return err
	}
	_, err = bench.CheckSandbox()
	return err
}
