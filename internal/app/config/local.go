package config

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/llm/local"
)

// Local is the name of the provider for models on the worker's own machine.
const Local = "local"

func (s *Settings) readLocalModels(models node) error {
	s.LocalModels = map[string]local.Model{}
	return models.each(func(name string, n node) error {
		var m local.Model
		err := n.fields(map[string]reader{
			"path":              into(&m.Path, node.modelPath),
			"adapter_path":      into(&m.Adapter, node.modelPath),
			"base_only":         into(&m.BaseOnly, node.boolean),
			"load_in_4bit":      into(&m.LoadIn4Bit, node.boolean),
			"trust_remote_code": into(&m.TrustRemoteCode, node.boolean),
			"context_length":    into(&m.ContextLength, node.count),
		})
		if err == nil && m.Path == "" && m.Adapter == "" {
			return n.errorf("it has no path: add path, with a folder, a GGUF file or an id on the Hugging Face hub")
		}
		s.LocalModels[name] = m
		return err
	})
}

func (n node) modelPath() (string, error) {
	text, err := n.text()
	return local.Anchor(filepath.Dir(n.file), text), err
}

func (n node) boolean() (bool, error) {
	text, err := n.text()
	if err != nil {
		return false, err
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, n.errorf("%q is not a switch's value: use true or false", text)
	}
	return on, nil
}

// LocalName returns what follows "local/" in a model, unless the config file has given that prefix to
// a provider of its own.
func (s *Settings) LocalName(model string) (string, bool) {
	name, ok := strings.CutPrefix(model, Local+"/")
	_, taken := s.Providers[Local]
	return name, ok && !taken
}

// anchorModel makes a local model's path absolute, so that it means the same to a background engine.
// A bare word that names no file is let be, since a worker may know it.
// A script that the config file names is looked for beside that file, and else left to the command.
func (s *Settings) anchorModel() error {
	inFile := strings.HasSuffix(s.Source("model"), " in "+s.Config)
	if script, ok := strings.CutPrefix(s.Model, "scripted/"); ok && inFile && !filepath.IsAbs(script) {
		path := filepath.Join(filepath.Dir(s.Config), script)
		if _, missing := os.Stat(path); missing == nil {
			s.Model = "scripted/" + path
		}
	}
	name, ok := s.LocalName(s.Model)
	if _, listed := s.LocalModels[name]; !ok || listed {
		return nil
	}
	dir, err := filepath.Abs(".")
	if inFile {
		dir, err = filepath.Dir(s.Config), nil
	}
	path := local.Anchor(dir, name)
	if _, missing := os.Stat(path); missing == nil || strings.Contains(name, "/") {
		s.Model = Local + "/" + path
	}
	return err
}
