package config

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/local"
)

func completeProvider(p providers.Entry, name string, at *place) (providers.Entry, error) {
	p.Type = cmp.Or(p.Type, providers.Find(name).Type)
	switch key, takers := p.Misplaced(); {
	case name == "" || strings.Contains(name, "/"):
		return p, at.errorf("a model is PROVIDER/NAME, so a provider needs a name with no slash: rename it")
	case p.Type == "":
		return p, at.errorf("it has no type: add type: %s", strings.Join(providers.Types(), " or type: "))
	case key != "":
		return p, at.errorf("%s is only for type %s: remove it", key, strings.Join(takers, " or "))
	}
	return p, nil
}

type modelEntry struct {
	// Tokens; a session is compacted as it comes near. Default: what an overflow shows
	ContextWindow int         `yaml:"context_window"`
	Price         *priceEntry `yaml:"price"`
	// `false` sends the model a line of text in place of each picture and PDF. Default: `true`
	Pictures *bool `yaml:"pictures"`
}

// priceEntry has pointers, as a price of zero is not an absent one.
type priceEntry struct {
	// Dollars for a million tokens; 0 is a price. A budget in dollars needs one.
	Input *float64 `yaml:"input"`
	// The same, for output. It is required beside `input`.
	Output *float64 `yaml:"output"`
	// The same, for input that the provider had cached. Default: `input`
	CachedInput *float64 `yaml:"cached_input"`
	// The same, for input that it wrote to its cache. Default: 1.25 × `input`
	CacheWrite *float64 `yaml:"cache_write"`
}

func (s *Settings) loadModels(entries map[string]modelEntry, section *place) error {
	s.Models = map[string]llm.Facts{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		e, at := entries[key], section.child(key)
		name, err := anchoredModel(key, at.dir())
		if err != nil {
			return at.errorf("%w", err)
		}
		facts := llm.Facts{ContextWindow: e.ContextWindow, TextOnly: e.Pictures != nil && !*e.Pictures}
		if p := e.Price; p != nil {
			if p.Input == nil || p.Output == nil {
				return at.child("price").errorf("half a price would count the rest as free: give input and output, in dollars for a million tokens")
			}
			facts.Price = &llm.Price{Input: *p.Input, Output: *p.Output, CachedInput: p.CachedInput, CacheWrite: p.CacheWrite}
		}
		s.Models[name] = facts
	}
	return nil
}

// Local is the name of the provider for models on the worker's own machine.
const Local = "local"

type localModelEntry struct {
	// A Hugging Face folder, a GGUF file or a hub id. Default: the base that the adapter names
	Path string `yaml:"path"`
	// A PEFT folder or hub id, or a GGUF LoRA.
	Adapter string `yaml:"adapter_path"`
	// As `--base-only`.
	BaseOnly bool `yaml:"base_only"`
	// As `--load-in-4bit`.
	LoadIn4Bit bool `yaml:"load_in_4bit"`
	// As `--trust-remote-code`.
	TrustRemoteCode bool `yaml:"trust_remote_code"`
	// Tokens for a prompt and its reply. Default: the model's own; for GGUF, at most 16,384
	ContextLength int `yaml:"context_length"`
}

func (e localModelEntry) model(_ string, at *place) (local.Model, error) {
	if e.Path == "" && e.Adapter == "" {
		return local.Model{}, at.errorf("it has no path: add path, with a folder, a GGUF file or an id on the Hugging Face hub")
	}
	e.Path = local.Anchor(at.dir(), e.Path)
	e.Adapter = local.Anchor(at.dir(), e.Adapter)
	return local.Model(e), nil
}

// LocalName returns what follows "local/" in a model, unless the config file has given that prefix to
// a provider of its own.
func (s *Settings) LocalName(model string) (string, bool) {
	name, ok := strings.CutPrefix(model, Local+"/")
	_, taken := s.Providers[Local]
	return name, ok && !taken
}

// anchorModel makes the path in the model setting absolute, so that it means the same to a background engine.
// A local model that is a bare word and no file stays as it is, since a worker may know it by that name.
// A script is anchored only if the config file names it and it lies beside that file.
func (s *Settings) anchorModel() error {
	dir, err := os.Getwd()
	inFile := strings.HasSuffix(s.Source("model"), " in "+s.Config)
	if inFile {
		dir, err = filepath.Dir(s.Config), nil
	}
	if script, ok := strings.CutPrefix(s.Model, "scripted/"); ok && inFile && !filepath.IsAbs(script) && exists(filepath.Join(dir, script)) {
		s.Model = "scripted/" + filepath.Join(dir, script)
	}
	name, ok := s.LocalName(s.Model)
	if _, listed := s.LocalModels[name]; !ok || listed {
		return nil
	}
	if path := local.Anchor(dir, name); exists(path) || strings.Contains(name, "/") {
		s.Model = Local + "/" + path
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
