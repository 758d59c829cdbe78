package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/llm/local"
)

const localPrefix = config.Local + "/"

// localFlags name a local model, or add to the one that --model names.
type localFlags struct {
	path, adapter                         string
	baseOnly, loadIn4Bit, trustRemoteCode bool
}

func (f *localFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "model-path", "", "a local model: a Hugging Face folder, a GGUF file or a hub id")
	flags.StringVar(&f.adapter, "adapter-path", "", "its adapter: a PEFT folder or hub id, or a GGUF LoRA")
	flags.BoolVar(&f.baseOnly, "base-only", false, "leave the adapter's weights out, and keep its tokenizer and chat template")
	flags.BoolVar(&f.loadIn4Bit, "load-in-4bit", false, "quantize a local model as it loads; needs a CUDA GPU")
	flags.BoolVar(&f.trustRemoteCode, "trust-remote-code", false, "run the Python code that comes with a local model")
}

func (f localFlags) given() bool { return f != localFlags{} }

// base returns the flags for the same model without its adapter, and whether they name one.
func (f localFlags) base() (localFlags, bool) {
	f.baseOnly = true
	return f, f.over(local.Model{}).HasAdapter()
}

// over returns a model with what the flags add to it.
func (f localFlags) over(m local.Model) local.Model {
	here, _ := os.Getwd() // Without one, no relative path is found.
	m.Path, m.Adapter = local.Anchor(here, cmp.Or(f.path, m.Path)), local.Anchor(here, cmp.Or(f.adapter, m.Adapter))
	m.BaseOnly = m.BaseOnly || f.baseOnly
	m.LoadIn4Bit = m.LoadIn4Bit || f.loadIn4Bit
	m.TrustRemoteCode = m.TrustRemoteCode || f.trustRemoteCode
	return m
}

// pickModel returns the model of the settings and the flags, as workflow input must name it, or "".
// A local one it checks, sets up in the foreground, and lets the embedded worker use.
func (a *cli) pickModel(ctx context.Context, f localFlags) (model string, err error) {
	for flag, value := range map[string]string{"model-path": f.path, "adapter-path": f.adapter} {
		if value == "" && a.settings.GivenAsFlag(flag) {
			return "", usagef("--%s is empty: name a folder, a file or a hub id", flag)
		}
	}
	if _, isLocal := a.settings.LocalName(a.settings.Model); !isLocal && !f.given() {
		return anchorScript(a.settings.Model), nil
	}
	name, f, err := a.localName(f)
	switch {
	case err != nil:
		return "", err
	case name == "" && !f.given():
		return anchorScript(a.settings.Model), nil
	case a.settings.Address == "":
		return a.prepareLocal(ctx, name, f)
	case f != localFlags{path: f.path}:
		return "", usagef("with --address, a local model is as the worker's config file lists it: " +
			"add this one to local_models there, and give only --model local/NAME")
	case f.path != "":
		name = f.over(local.Model{}).Path
	}
	return localPrefix + name, nil
}

// localName settles between --model and the flags. It returns the local model that --model names, if
// that one counts, and the flags that do.
func (a *cli) localName(f localFlags) (string, localFlags, error) {
	s := &a.settings
	name, isLocal := s.LocalName(s.Model)
	_, free := s.LocalName(localPrefix)
	typed := false
	for _, flag := range []string{"model-path", "adapter-path", "base-only", "load-in-4bit", "trust-remote-code"} {
		typed = typed || s.GivenAsFlag(flag)
	}
	switch {
	case s.GivenAsFlag("model") && s.GivenAsFlag("model-path"):
		return "", f, usagef("--model and --model-path both name the model: drop one of them")
	case s.GivenAsFlag("model") && isLocal:
		f.path = ""
		return name, f, nil
	case s.GivenAsFlag("model") && !typed: // A flag beats the variables.
		return "", localFlags{}, nil
	case !free:
		return "", f, usagef("providers.local in %s hides the provider for local models: rename it", s.Config)
	case s.GivenAsFlag("model"), f.path == "" && f.adapter == "" && !isLocal:
		return "", f, usagef("--adapter-path, --base-only, --load-in-4bit and --trust-remote-code are for a local model: " +
			"name one with --model-path or --model local/…, or drop them")
	case f.path != "" || !isLocal:
		return "", f, nil
	}
	return name, f, nil
}

func (a *cli) prepareLocal(ctx context.Context, name string, f localFlags) (string, error) {
	c := new(connection)
	defer c.Close()
	if err := a.findEngine(ctx, c); err != nil {
		return "", err
	}
	if c.settings["providers."+config.Local] != "" && !f.given() {
		return localPrefix + name, nil
	}
	workers := local.New(a.localConfig(c))
	model, listed := a.settings.LocalModels[name]
	known, err := workers.Lookup(name)
	switch {
	case listed:
	case err == nil && known.Path != name: // A path means that model alone, whatever is listed with it.
		model = known
	default:
		model = local.Model{Path: name}
	}
	if model = f.over(model); f.baseOnly && !model.HasAdapter() {
		a.notef("warning: --base-only changes nothing, as there is no adapter: %s runs as it is", model.Path)
	}

	if err := workers.Prepare(ctx, model); err != nil {
		return "", blameModel(err)
	}
	// The next engine may have another --model, so a session is not left to depend on this one's.
	if model == known && model.Path != name {
		return localPrefix + name, nil
	}
	if err := a.folder().Create(); err != nil {
		return "", err
	}
	granted, err := workers.Grant(model)
	// An engine that this command starts takes --model for its default, which must not lose the adapter.
	if err == nil && name != "" && f.given() && f.baseOnly == a.settings.Given("base-only") {
		a.settings.Model = localPrefix + granted
	}
	return localPrefix + granted, err
}

// prepareListed sets up a template's own model in the foreground, if it is one that the embedded
// worker lists. Left to the worker, that would be minutes of silence.
func (a *cli) prepareListed(ctx context.Context, c *connection, t api.Template) error {
	name, isLocal := a.settings.LocalName(strings.TrimPrefix(t.Strategy+"/"+t.Model, "/"))
	if !isLocal || a.settings.Address != "" || c.settings["providers."+config.Local] != "" {
		return nil
	}
	workers := local.New(a.localConfig(c))
	model, err := workers.Lookup(name)
	if err == nil {
		err = workers.Prepare(ctx, model)
	}
	return blameModel(err)
}

func blameModel(err error) error {
	if errors.As(err, new(*local.ModelError)) {
		return usageError{err}
	}
	return err
}

// localConfig is for the local provider of the running engine, or if c has none, of this process.
func (a *cli) localConfig(c *connection) local.Config {
	s := &a.settings
	cfg := local.Config{
		Dir: filepath.Join(s.DataDir, "local"), Models: map[string]local.Model{},
		Python: cmp.Or(s.LocalPython, c.settings["local-python"]), SetupPython: s.Python, IdleTimeout: s.LocalIdle,
		Note: func(line string) { a.notef("%s", line) },
	}
	own := s.Model
	if c.settings == nil {
		maps.Copy(cfg.Models, s.LocalModels)
	} else {
		own = c.Model
	}
	for key, text := range c.settings {
		var model local.Model
		if name, ok := strings.CutPrefix(key, "local_models."); ok && json.Unmarshal([]byte(text), &model) == nil {
			cfg.Models[name] = model
		}
	}
	// A worker's own model needs no entry. Its path has been anchored, so a bare word is a name.
	if name, ok := s.LocalName(own); ok && strings.Contains(name, "/") {
		if _, listed := cfg.Models[name]; !listed {
			cfg.Models[name] = local.Model{Path: name}
		}
	}
	return cfg
}

// describeLocalModels tells later commands which models an engine lists.
func (a *cli) describeLocalModels(settings map[string]string) {
	for name, model := range a.settings.LocalModels {
		text, _ := json.Marshal(model) // It is only strings, switches and a number.
		settings["local_models."+name] = string(text)
	}
}

func (a *cli) examineLocal(ctx context.Context) render.Check {
	engine := new(connection)
	defer engine.Close()
	_ = a.findEngine(ctx, engine) // The engine's own check has said what is wrong with it.
	status, err := local.New(a.localConfig(engine)).Status(ctx)
	if err != nil {
		return doubted("Hugging Face folders cannot run", err.Error())
	}
	return passed("%s", status)
}
