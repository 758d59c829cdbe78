package app

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/llm/local"
)

const localPrefix = config.Local + "/"

// LocalFlags name a local model, or add to the one that --model names.
type LocalFlags struct {
	Path, Adapter                         string
	BaseOnly, LoadIn4Bit, TrustRemoteCode bool
}

// Given reports whether any of the flags is set.
func (f LocalFlags) Given() bool { return f != LocalFlags{} }

// over returns a model with what the flags add to it.
func (f LocalFlags) over(m local.Model) local.Model {
	here, _ := os.Getwd() // Without one, no relative path is found.
	m.Path = local.Anchor(here, cmp.Or(f.Path, m.Path))
	m.Adapter = local.Anchor(here, cmp.Or(f.Adapter, m.Adapter))
	m.BaseOnly = m.BaseOnly || f.BaseOnly
	m.LoadIn4Bit = m.LoadIn4Bit || f.LoadIn4Bit
	m.TrustRemoteCode = m.TrustRemoteCode || f.TrustRemoteCode
	return m
}

// localFlagTyped reports whether one of the [LocalFlags] is on the command line, and not just in a variable.
func (a *App) localFlagTyped() bool {
	return slices.ContainsFunc([]string{"model-path", "adapter-path", "base-only", "load-in-4bit", "trust-remote-code"}, a.Settings.GivenAsFlag)
}

// PickModel returns the model of the settings and the flags, as workflow input must name it, or "".
// It checks a local model, sets it up in the foreground, and lets the embedded worker use it.
func (a *App) PickModel(ctx context.Context, f LocalFlags) (string, error) {
	for flag, value := range map[string]string{"model-path": f.Path, "adapter-path": f.Adapter} {
		if value == "" && a.Settings.GivenAsFlag(flag) {
			return "", Invalidf("--%s is empty: name a folder, a file or a hub id", flag)
		}
	}
	name, f, err := a.chooseLocal(f)
	switch {
	case err != nil:
		return "", err
	case name == "" && !f.Given():
		return AnchorScript(a.Settings.Model), nil
	case a.embedded():
		return a.prepareLocal(ctx, name, f)
	case f != LocalFlags{Path: f.Path}:
		return "", Invalidf("with --address, a local model is as the worker's config file lists it: " +
			"add this one to local_models there, and give only --model local/NAME")
	case f.Path != "":
		name = f.over(local.Model{}).Path
	}
	return localPrefix + name, nil
}

// chooseLocal decides between --model and the flags. It returns the local model that --model names, if
// that one counts, and the flags that count.
func (a *App) chooseLocal(f LocalFlags) (string, LocalFlags, error) {
	s := a.Settings
	name, isLocal := s.LocalName(s.Model)
	_, hidden := s.Providers[config.Local]
	switch {
	case !isLocal && !f.Given():
		return "", f, nil
	case s.GivenAsFlag("model") && s.GivenAsFlag("model-path"):
		return "", f, Invalidf("--model and --model-path both name the model: drop one of them")
	case s.GivenAsFlag("model") && isLocal:
		f.Path = ""
		return name, f, nil
	case s.GivenAsFlag("model") && !a.localFlagTyped(): // A flag beats the variables.
		return "", LocalFlags{}, nil
	case hidden:
		return "", f, Invalidf("providers.local in %s hides the provider for local models: rename it", s.Config)
	case s.GivenAsFlag("model"), f.Path == "" && f.Adapter == "" && !isLocal:
		return "", f, Invalidf("--adapter-path, --base-only, --load-in-4bit and --trust-remote-code are for a local model: " +
			"name one with --model-path or --model local/…, or drop them")
	case f.Path != "" || !isLocal:
		return "", f, nil
	}
	return name, f, nil
}

func (a *App) prepareLocal(ctx context.Context, name string, f LocalFlags) (string, error) {
	c, err := a.FindEngine(ctx)
	if err != nil {
		return "", err
	}
	defer c.Close()
	if c.hasProvider(config.Local) && !f.Given() {
		return localPrefix + name, nil
	}
	provider := a.LocalProvider(c)
	model, listed := a.Settings.LocalModels[name]
	known, err := provider.Lookup(name)
	switch {
	case listed:
	case err == nil && known.Path != name: // A path means that model alone, whatever is listed with it.
		model = known
	default:
		model = local.Model{Path: name}
	}
	model = f.over(model)
	if f.BaseOnly && !model.HasAdapter() {
		a.Warnf("--base-only changes nothing, as there is no adapter: %s runs as it is", model.Path)
	}

	if err := provider.Prepare(ctx, model); err != nil {
		return "", markModelError(err)
	}
	// A name that the engine lists needs no grant. A path does, as the next engine may have another --model.
	if model == known && model.Path != name {
		return localPrefix + name, nil
	}
	if err := a.Folder().Create(); err != nil {
		return "", err
	}
	granted, err := provider.Grant(model)
	// An engine that this command starts takes --model for its default, which must not lose the adapter.
	if err == nil && name != "" && f.Given() && f.BaseOnly == a.Settings.Given("base-only") {
		a.Settings.Model = localPrefix + granted
	}
	return localPrefix + granted, err
}

// PrepareListed sets up a template's own model in the foreground, if it is a local one that the embedded
// worker lists. Left to the worker, that would be minutes of silence.
func (a *App) PrepareListed(ctx context.Context, c *Conn, t api.Template) error {
	name, isLocal := a.Settings.LocalName(strings.TrimPrefix(t.Strategy+"/"+t.Model, "/"))
	if !isLocal || !a.embedded() || c.hasProvider(config.Local) {
		return nil
	}
	provider := a.LocalProvider(c)
	model, err := provider.Lookup(name)
	if err == nil {
		err = provider.Prepare(ctx, model)
	}
	return markModelError(err)
}

func markModelError(err error) error {
	if errors.As(err, new(*local.ModelError)) {
		return Invalid(err)
	}
	return err
}

// LocalProvider returns the provider of local models as the running engine has it, or, if none runs, as
// this process would. A model's process ends with this one, so nothing needs closing.
func (a *App) LocalProvider(c *Conn) *local.Provider {
	s := a.Settings
	return local.New(local.Config{
		Dir:         filepath.Join(s.DataDir, "local"),
		Models:      a.localModels(c),
		Python:      cmp.Or(s.LocalPython, c.Engine.Settings["local-python"]),
		SetupPython: s.Python,
		IdleTimeout: s.LocalIdle,
		Note:        a.Notify,
	})
}

// localModels returns those that a request to [App.LocalProvider] may name.
func (a *App) localModels(c *Conn) map[string]local.Model {
	s := a.Settings
	models := map[string]local.Model{}
	workerModel := c.Engine.Model
	if !c.Embedded() {
		maps.Copy(models, s.LocalModels)
		workerModel = s.Model
	}
	for key, text := range c.Engine.Settings {
		var model local.Model
		if name, ok := strings.CutPrefix(key, localModelPrefix); ok && json.Unmarshal([]byte(text), &model) == nil {
			models[name] = model
		}
	}
	// A worker's own model needs no entry. Its path has been made absolute, so a bare word is a name.
	if name, ok := s.LocalName(workerModel); ok && strings.Contains(name, "/") {
		if _, listed := models[name]; !listed {
			models[name] = local.Model{Path: name}
		}
	}
	return models
}

// CheckModel refuses a model that the embedded worker could not use. Left to the workflow, a typing
// mistake would fail a turn that is asleep.
func (a *App) CheckModel(ctx context.Context, c *Conn, model string) error {
	if model == "" {
		return Invalidf("no model is set: give --model, such as openai/gpt-6.2-sol or ollama/qwen3, or try `dormouse demo`, which needs none")
	}
	provider, name, _ := strings.Cut(model, "/")
	switch _, named := a.Settings.Providers[provider]; {
	case c.hasProvider(provider):
		return nil
	case named && c.Embedded():
		return a.engineLacks(c.Engine, providerPrefix+provider)
	case provider == config.Local && !named:
		return Invalid(a.LocalProvider(c).Admit(name))
	case provider == "scripted":
		if err := scripted.New().Check(ctx, name); err != nil {
			return Invalidf("script %s: %w", name, err)
		}
	}
	_, _, err := a.Quiet().resolveModel(model)
	return Invalid(err)
}

// AnchorScript makes a scripted model's path absolute, as the worker has another working folder.
func AnchorScript(model string) string {
	path, ok := strings.CutPrefix(model, "scripted/")
	if absolute, err := filepath.Abs(path); ok && path != "" && err == nil {
		return "scripted/" + absolute
	}
	return model
}
