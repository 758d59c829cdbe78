package local

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	grantName   = regexp.MustCompile(`^\w[\w.+-]*-[a-z2-7]{16}$`)
	notInALabel = regexp.MustCompile(`[^\w.-]+`)
)

// Admit implements [llm.Gatekeeper].
func (p *Provider) Admit(name string) error {
	_, err := p.Lookup(name)
	return err
}

// Lookup returns the model that a request means by name.
func (p *Provider) Lookup(name string) (Model, error) {
	if model, ok := p.config.Models[name]; ok {
		return model, nil
	}
	if grantName.MatchString(name) {
		var model Model
		if data, err := os.ReadFile(filepath.Join(p.grants(), name)); err == nil && json.Unmarshal(data, &model) == nil {
			return model, nil
		}
	}

	names := slices.Sorted(maps.Keys(p.config.Models))
	atPath := slices.DeleteFunc(slices.Clone(names), func(key string) bool { return name == "" || p.config.Models[key].Path != name })
	switch {
	case len(atPath) == 1 && p.config.Models[atPath[0]].Adapter != "":
		return Model{}, refusef("the worker lists %s only with an adapter: name it as local/%s", name, atPath[0])
	case len(atPath) == 1:
		return p.config.Models[atPath[0]], nil
	case len(atPath) > 1:
		return Model{}, refusef("several local models have the path %s: name one of %s", name, strings.Join(atPath, ", "))
	case len(names) > 0:
		return Model{}, refusef("the worker lists no local model %.200q: name one of %s, or add it to local_models in the worker's config file",
			name, strings.Join(names, ", "))
	}
	return Model{}, refusef("the worker lists no local model %.200q: add it to local_models in the worker's config file", name)
}

// Grant lets requests use a model, here and in every provider with the same Dir, and returns its
// name. The same model always gets the same name, which nobody can guess who cannot read Dir.
func (p *Provider) Grant(model Model) (string, error) {
	name, err := p.grant(model)
	if err != nil {
		return "", fmt.Errorf("let the worker use the model: %w", err)
	}
	return name, nil
}

func (p *Provider) grant(model Model) (string, error) {
	key, err := writeOnce(filepath.Join(p.grants(), ".key"), []byte(rand.Text()))
	if err != nil {
		return "", err
	}
	data, err := json.Marshal(model)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(data)
	name := model.label() + "-" + strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil)[:10]))
	_, err = writeOnce(filepath.Join(p.grants(), name), data)
	return name, err
}

func (p *Provider) grants() string { return filepath.Join(p.config.Dir, "grants") }

// label is a short name that a person can tell the model by.
func (m Model) label() string {
	var words []string
	for _, path := range []string{m.Path, m.Adapter} {
		if word := strings.Trim(notInALabel.ReplaceAllString(filepath.Base(path), "-"), ".-"); word != "" {
			words = append(words, fmt.Sprintf("%.48s", word))
		}
	}
	if len(words) == 0 {
		words = []string{"model"}
	}
	if m.BaseOnly {
		return words[0] + "-base"
	}
	return strings.Join(words, "+")
}

// writeOnce creates a private file, whole or not at all, unless it is there. It returns what the
// file has.
func writeOnce(path string, data []byte) ([]byte, error) {
	if existing, err := os.ReadFile(path); err == nil {
		return existing, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}
