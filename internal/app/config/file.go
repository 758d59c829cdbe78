package config

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

const maxFileSize = 1 << 20

// file is the config file. The comments on its tagged fields, and on those of the types below it, are
// the text of docs/reference/settings.md: see reference_test.go.
type file struct {
	// Each entry is a profile, for `--agent NAME`. The one named `default` serves sessions that name none.
	Agents map[string]agentEntry `yaml:"agents"`
	// Each entry says what a provider does not tell of a model. NAME is exactly as `--model` has it.
	Models map[string]modelEntry `yaml:"models"`
	// Each entry is a model on the worker's machine, named as `local/NAME` or, if it has no adapter, by its
	// path. An entry `providers.local` hides them all.
	LocalModels map[string]localModelEntry `yaml:"local_models"`
	Sections    `yaml:",inline"`
	Scheduler   schedulerEntry `yaml:"scheduler"`
	// Flags has the remaining keys, each of which is a flag's name.
	Flags map[string]yaml.Node `yaml:",inline"`
}

// Sections are the parts of the config file that [Settings] keeps in the form that the file has.
type Sections struct {
	// Each entry adds a provider, which a model names as `NAME/model`. One named `openai`, `anthropic`, `google`
	// or `ollama` adjusts that built-in provider, which keeps its variables unless the entry has a `base_url`.
	Providers map[string]providers.Entry `yaml:"providers"`
	// Each entry is an MCP server, with a `command` or a `url`.
	MCP map[string]MCPServer `yaml:"mcp"`
	// Each entry is an HTTP service that cells may call.
	HTTP map[string]Service `yaml:"http"`
	// Each entry is a URL that gets speech and events.
	Webhooks map[string]Webhook `yaml:"webhooks"`
	Prompts  Prompts            `yaml:"prompts"`
	// The Python modules that the worker may import Pydantic classes from. It looks beside the config file first.
	ResultModules []string `yaml:"result_modules" is:"module"`
	// A folder that gets a JSON file for each run of a chain.
	ResultsDir string `yaml:"results_dir" is:"path"`
	// Keys of the embedded Temporal's dynamic config, such as `limit.historyCount.suggestContinueAsNew: 200`.
	// The engine refuses an unknown key or a wrong type.
	Engine yamltext.Mapping `yaml:"engine"`
}

// Prompts says where prompt ids are looked up.
type Prompts struct {
	// A folder of prompts, which is asked first.
	Folder string `yaml:"folder" is:"path"`
	// An MLflow prompt registry; credentials come from MLflow's own variables.
	// Default: `MLFLOW_REGISTRY_URI`, or else `MLFLOW_TRACKING_URI`, if it is an HTTP URL
	MLflow string `yaml:"mlflow" is:"url"`
}

type schedulerEntry struct {
	// Submitted chains that run at once. Default: [defaults.MaxRunning]
	MaxRunning int `yaml:"max_running"`
	// By provider, how many of those may have a task for it.
	PerStrategy map[string]int `yaml:"per_strategy"`
}

// DefaultFile is the config file that is read when none is named.
func DefaultFile() string { return filepath.Join(xdg.ConfigHome, "dormouse", "config.yaml") }

// hasKey reports whether the config file may give a setting. It cannot name itself, or its own encoding.
func hasKey(flag *pflag.Flag) bool {
	return flag.Name != "config" && flag.Name != "encoding" && !flag.Hidden
}

func (s *Settings) loadFile() error {
	name := s.File()
	s.stamps = Stamps{}
	s.stamps.add(name)
	text, err := s.Encoding.Read(name, maxFileSize)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.Config == "":
		return nil
	case errors.As(err, new(*textfile.EncodingError)):
		return err
	case err != nil:
		return fmt.Errorf("config file: %w: name a YAML file with --config", err)
	}
	s.Config, s.text = name, text
	tree, err := yamltext.Tree(name, text)
	if err != nil {
		return fmt.Errorf("config file %s: %w", name, err)
	}

	var f file
	top := &place{file: name}
	if err := s.decoder().decode(tree, top, &f); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(f.Flags)) {
		if err := s.loadKey(s.all.Lookup(key), new(f.Flags[key]), top.child(key)); err != nil {
			return err
		}
	}
	return s.loadSections(f, top)
}

func (s *Settings) decoder() *decoder {
	d := new(decoder)
	for _, flag := range list(s.all) {
		if hasKey(flag) {
			d.flags = append(d.flags, field{key: flag.Name})
		}
	}
	return d
}

// loadKey gives a flag its key's value, unless the command line or a variable has given it one.
func (s *Settings) loadKey(flag *pflag.Flag, node *yaml.Node, at *place) error {
	if s.Given(flag.Name) {
		return nil
	}
	if _, ok := flag.Value.(repeatable); !ok && !isValue(node) {
		return at.errorf("%w", errNotValue)
	}
	values, err := texts(node)
	if err != nil {
		return at.errorf("%w", err)
	}
	for _, text := range values {
		if err := s.set(flag, text, at.dir(), at.key+" in "+at.file); err != nil {
			return at.errorf("%w", err)
		}
	}
	return nil
}

// loadSections turns the file's entries into what a worker takes, and checks the keys that depend on each other.
func (s *Settings) loadSections(f file, top *place) error {
	for _, agent := range f.Agents {
		if agent.SystemFile != "" {
			s.stamps.add(agent.SystemFile)
		}
	}
	s.Sections = f.Sections
	s.Scheduler = api.SchedulerInput(f.Scheduler)
	return cmp.Or(
		loadEntries(&s.Providers, f.Providers, top.child("providers"), completeProvider),
		s.loadModels(f.Models, top.child("models")),
		loadEntries(&s.LocalModels, f.LocalModels, top.child("local_models"), localModelEntry.model),
		loadEntries(&s.Agents, f.Agents, top.child("agents"), s.loadAgent),
		loadEntries(&s.MCP, f.MCP, top.child("mcp"), MCPServer.complete),
		loadEntries(&s.HTTP, f.HTTP, top.child("http"), Service.complete),
		loadEntries(&s.Webhooks, f.Webhooks, top.child("webhooks"), Webhook.complete),
		s.checkProfileNames(top),
	)
}

// loadEntries converts a section's entries, in a fixed order so that the first error is always the same.
func loadEntries[E, T any](target *map[string]T, entries map[string]E, at *place, convert func(E, string, *place) (T, error)) error {
	*target = make(map[string]T, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		converted, err := convert(entries[name], name, at.child(name))
		if err != nil {
			return err
		}
		(*target)[name] = converted
	}
	return nil
}

//go:embed sample.yaml
var sample string

var modelLine = regexp.MustCompile(`(?m)^# model: .*$`)

// Sample returns a short, commented config file to start from. It sets the model, if one is given.
func Sample(model string) string {
	if model == "" {
		return sample
	}
	return modelLine.ReplaceAllLiteralString(sample, "model: "+strconv.Quote(model))
}
