package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/providers/scripted"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// connectFor settles a turn's input, and then connects. What it can tell is wrong, it refuses
// before it starts an engine.
func (a *cli) connectFor(ctx context.Context, session string, f localFlags, in *api.TurnInput) (*connection, error) {
	if err := limits.CheckName(session); err != nil {
		return nil, usageError{err}
	}
	c, err := a.look(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	row, err := c.Store.Session(ctx, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if err := a.settle(ctx, c, row, f, in); err != nil {
		return nil, err
	}
	working, err := a.connect(ctx)
	if err == nil && a.settings.Address == "" { // A background engine says it only in its log.
		a.warnOfLacks(a.roster(working))
	}
	return working, err
}

// settle fills in a turn's model, and checks its input against what is known of the worker.
func (a *cli) settle(ctx context.Context, c *connection, row store.Session, f localFlags, in *api.TurnInput) error {
	if in.Budget.Per != 0 && in.Budget.Tokens == 0 && in.Budget.USD == 0 {
		return usagef("%s has nothing to renew: add --budget-tokens or --budget-usd", a.settings.Source("budget-per"))
	}
	p, known, err := a.findProfile(c, cmp.Or(in.Agent, row.Agent))
	if err != nil {
		return err
	}
	if a.modelCounts(f, row, p.Model != "" || !known) {
		if in.Model, err = a.pickModel(ctx, f); err != nil {
			return err
		}
		if !a.modelTyped() && (row.Model == "" || row.Model == in.Model) { // The session is not to keep it against its profile.
			in.Model, in.DefaultModel = "", in.Model
		}
	}
	if err := in.Validate(); err != nil {
		return usageError{err}
	}
	if a.settings.Address != "" { // An outside worker's providers and prices are unknown here.
		return nil
	}
	settings := p.settings(*in, row, c.Model)
	model := settings.Model
	if c.Temporal == nil || in.Model != "" || in.DefaultModel != "" || model != row.Model {
		if err := a.checkModel(ctx, c, model); err != nil {
			return err
		}
	}
	if in.Model == "" && model == p.Model {
		if err := a.prepareListed(ctx, c, api.Template{Model: model}); err != nil {
			return err
		}
	}
	if p.Warning != "" {
		a.notef("warning: %s", p.Warning)
	}
	return a.checkPrices(c, p, settings)
}

// modelCounts reports whether the model of the settings is the turn's. A flag beats all. A variable
// gives way to a profile's model, and the config file also to the one that the session remembers.
func (a *cli) modelCounts(f localFlags, row store.Session, profileHasOne bool) bool {
	return a.modelTyped() || !profileHasOne && (row.Model == "" || a.settings.Source("model") == "DORMOUSE_MODEL" || f.given())
}

func (a *cli) modelTyped() bool {
	return slices.ContainsFunc([]string{"model", "model-path", "adapter-path", "base-only", "load-in-4bit", "trust-remote-code"}, a.settings.GivenAsFlag)
}

// checkModel refuses a model that the embedded worker could not use. Left to the workflow, a slip
// of the hand would fail a turn that is asleep.
func (a *cli) checkModel(ctx context.Context, c *connection, model string) error {
	if model == "" {
		return usagef("no model is set: give --model, such as openai/gpt-6.2-sol or ollama/qwen3, or try `dormouse demo`, which needs none")
	}
	provider, name, _ := strings.Cut(model, "/")
	switch _, named := a.settings.Providers[provider]; {
	case c.settings["providers."+provider] != "":
		return nil
	case named && c.Temporal != nil:
		return usagef("the running engine was started without providers.%s: run `dormouse stop`, and the next one will have it", provider)
	case provider == config.Local && !named:
		if err := local.New(a.localConfig(c)).Admit(name); err != nil {
			return usageError{err}
		}
		return nil
	case provider == "scripted":
		if err := scripted.New().Check(ctx, name); err != nil {
			return usagef("script %s: %w", name, err)
		}
	}
	options, err := a.quiet().providerOptions()
	if err != nil {
		return err
	}
	if _, _, err := worker.Provider(model, options...); err != nil {
		return usageError{err}
	}
	return nil
}

// quiet returns an app that keeps its notes to itself.
func (a *cli) quiet() *cli {
	quiet := *a
	quiet.stderr = io.Discard
	return &quiet
}

// anchorScript makes a scripted model's path absolute, as the worker has another working folder.
func anchorScript(model string) string {
	path, ok := strings.CutPrefix(model, "scripted/")
	if absolute, err := filepath.Abs(path); ok && path != "" && err == nil {
		return "scripted/" + absolute
	}
	return model
}
