// Package chainfile reads chains, templates, variables and a batch's rows from the files that people keep
// them in. A path of "-" is standard input. It stores nothing, and leaves the meaning of keys to package api.
package chainfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/keyname"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// maxFileBytes leaves room for a result, which holds each task's text again as the next one's context.
const maxFileBytes = 256 << 20

// chainLayout says how YAML is read at each place in a file of a chain or of templates. Keys that start
// with "x-" or "." only hold anchors, as in Compose and GitLab files.
func chainLayout(path []string) yamltext.Place {
	if len(path) == 0 {
		return yamltext.AsWritten
	}
	switch key := keyname.Fold(path[len(path)-1]); {
	case len(path) == 1 && (strings.HasPrefix(path[0], "x-") || strings.HasPrefix(path[0], ".")):
		return yamltext.Ignored
	case key == "resultschema":
		return yamltext.Schema
	case key == "stop":
		return yamltext.Text
	case key == "priority" || key == "maxattempts" || len(path) > 1 && keyname.Fold(path[len(path)-2]) == "options":
		return yamltext.Data
	}
	return yamltext.AsWritten
}

// ReadChain returns the valid chain in a file of up to 256 MiB. One with no name takes the file's.
func ReadChain(path string, encoding textfile.Encoding) (api.Chain, error) {
	return read(path, encoding, chainLayout, decodeChain(baseName(path)))
}

// ParseChain is [ReadChain] for a file's text. A chain with no name takes the one given.
func ParseChain(name string, text []byte) (api.Chain, error) {
	return parse("", text, chainLayout, decodeChain(name))
}

func decodeChain(defaultName string) func([]document) (api.Chain, error) {
	return func(documents []document) (chain api.Chain, err error) {
		switch first := documents[0]; {
		case first.isTemplate() || len(first.items()) > 0 && first.items()[0].isTemplate():
			return chain, errors.New("it holds templates, not a chain: add them with `dormouse template add`, and name them in a chain's tasks")
		case len(documents) > 1:
			return chain, fmt.Errorf("it holds %d documents: keep one chain in a file", len(documents))
		case first.items() != nil:
			return chain, errors.New(`it holds a list, not a chain: put a chain's tasks under the key "tasks"`)
		}
		if err := chain.UnmarshalJSON(documents[0]); err != nil {
			return api.Chain{}, err
		}
		chain.Name = cmp.Or(chain.Name, defaultName)
		return chain, chain.Validate()
	}
}

// ReadTemplates returns the valid templates in a file of up to 256 MiB: one, a list, or several
// documents. If there is only one and it has no name, it takes the file's.
func ReadTemplates(path string, encoding textfile.Encoding) ([]api.Template, error) {
	return read(path, encoding, chainLayout, decodeTemplates(baseName(path)))
}

// ParseTemplates is [ReadTemplates] for a file's text. A lone template with no name takes the one given.
func ParseTemplates(name string, text []byte) ([]api.Template, error) {
	return parse("", text, chainLayout, decodeTemplates(name))
}

func decodeTemplates(defaultName string) func([]document) ([]api.Template, error) {
	return func(documents []document) ([]api.Template, error) {
		var all []document
		for _, d := range documents {
			if items := d.items(); items != nil {
				all = append(all, items...)
			} else {
				all = append(all, d)
			}
		}
		switch len(all) {
		case 0:
			return nil, errors.New("its list is empty: write a template in it")
		case 1:
			template, err := all[0].template(defaultName)
			return []api.Template{template}, err
		}
		templates, names := make([]api.Template, len(all)), map[string]bool{}
		for i, d := range all {
			template, err := d.template("")
			if err != nil {
				return nil, fmt.Errorf("template %d: %w", i+1, err)
			}
			if names[template.Name] {
				return nil, fmt.Errorf("two templates are named %.60q: give each its own name", template.Name)
			}
			templates[i] = template
			names[template.Name] = true
		}
		return templates, nil
	}
}

// read gives the file's documents, of which there is at least one, to decode.
func read[T any](path string, encoding textfile.Encoding, layout yamltext.Layout, decode func([]document) (T, error)) (T, error) {
	var none T
	text, err := encoding.Read(path, maxFileBytes)
	if errors.Is(err, textfile.ErrTooLong) {
		return none, fmt.Errorf("%w: split it", err)
	}
	if err != nil {
		return none, err
	}
	value, err := parse(path, text, layout, decode)
	if err != nil {
		return none, fmt.Errorf("%s: %w", textfile.Name(path), err)
	}
	return value, nil
}

// parse takes only the extension from path.
func parse[T any](path string, text []byte, layout yamltext.Layout, decode func([]document) (T, error)) (none T, _ error) {
	raw, err := yamltext.Documents(path, text, layout)
	switch {
	case err != nil:
		return none, err
	case len(raw) == 0:
		return none, errors.New("it is empty: check that it was saved")
	}
	return decode(documentsOf(raw))
}

func baseName(path string) string {
	name := filepath.Base(textfile.Name(path))
	return cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), name)
}

// document is one value of valid JSON, with no space around it.
type document []byte

// items is nil unless the document is a list.
func (d document) items() []document {
	var raw []json.RawMessage
	if !bytes.HasPrefix(d, []byte("[")) || json.Unmarshal(d, &raw) != nil {
		return nil
	}
	return documentsOf(raw)
}

func documentsOf(raw []json.RawMessage) []document {
	documents := make([]document, len(raw))
	for i, value := range raw {
		documents[i] = document(value)
	}
	return documents
}

// keys returns an object's keys without case or separators, as package api reads them.
func (d document) keys() (keys []string) {
	var object map[string]skipped
	_ = json.Unmarshal(d, &object) // What is not an object has no keys.
	for key := range object {
		keys = append(keys, keyname.Fold(key))
	}
	return keys
}

// skipped takes any JSON value, and keeps none of it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

func (d document) isTemplate() bool {
	keys := d.keys()
	return !slices.Contains(keys, "tasks") && slices.ContainsFunc(keys, func(key string) bool {
		return strings.HasPrefix(key, "userprompt") || strings.HasPrefix(key, "systemprompt")
	})
}

func (d document) template(defaultName string) (template api.Template, err error) {
	if slices.Contains(d.keys(), "tasks") {
		return template, errors.New("it is a chain, not a template: give it to `dormouse chain add` or `dormouse chain run`")
	}
	if err := template.UnmarshalJSON(d); err != nil {
		return template, err
	}
	template.Name = cmp.Or(template.Name, defaultName)
	return template, template.Validate()
}
