package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

const maxFileSize = 1 << 20

// DefaultFile is the config file that is read when none is named.
func DefaultFile() string { return filepath.Join(xdg.ConfigHome, "dormouse", "config.yaml") }

func (s *Settings) loadFile() error {
	file := s.Config
	if file == "" {
		file = DefaultFile()
	}
	text, err := s.Encoding.Read(file, maxFileSize)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.Config == "":
		return nil
	case errors.As(err, new(*textfile.EncodingError)):
		return err
	case err != nil:
		return fmt.Errorf("config file: %w: name a YAML file with --config", err)
	}
	s.Config = file

	document, err := yamltext.Parse(file, text, layout)
	if err != nil {
		return fmt.Errorf("config file %s: %w", file, err)
	}
	readers := map[string]reader{
		"agents":         s.readAgents,
		"models":         s.readModels,
		"http":           s.readServices,
		"webhooks":       s.readWebhooks,
		"providers":      s.readProviders,
		"local_models":   s.readLocalModels,
		"engine":         into(&s.Engine, node.mapping),
		"mcp":            s.readMCP,
		"prompts":        s.readPrompts,
		"result_modules": into(&s.ResultModules, node.modules),
		"results_dir":    into(&s.ResultsDir, node.path),
		"scheduler":      s.readScheduler,
	}
	for _, flag := range list(s.all) {
		if flag.Name != "config" && flag.Name != "encoding" && !flag.Hidden {
			readers[flag.Name] = func(n node) error { return s.readSetting(flag, n) }
		}
	}
	if err := (node{file: file, encoding: s.Encoding, value: document}).fields(readers); err != nil {
		return err
	}
	return s.checkProfileNames()
}

// layout says which values of the config file are passed on with their types. All others are text until
// their key's reader has them, so a header's 00123 stays that.
func layout(path []string) yamltext.Place {
	under := func(section, key string) bool { return fold(path[0]) == section && fold(path[2]) == key }
	switch {
	case len(path) == 1 && fold(path[0]) == "engine",
		len(path) == 3 && under("providers", "extrabody"),
		len(path) == 4 && under("agents", "options") && fold(path[3]) != "stop":
		return yamltext.Data
	}
	return yamltext.Text
}

func (s *Settings) readSetting(flag *pflag.Flag, n node) error {
	if s.Given(flag.Name) {
		return nil
	}
	return n.feed(flag.Value, func(text string) error { return s.set(flag, text, n.String()) })
}

// feed gives set the key's value as the flag would be given it: once for each item of a list, if the
// flag is repeatable, and with a path made to start at the config file's folder.
func (n node) feed(flag pflag.Value, set func(text string) error) error {
	items := []any{n.value}
	if _, repeatable := flag.(pflag.SliceValue); repeatable {
		if many, ok := n.value.([]any); ok {
			items = many
		}
	}
	for _, n.value = range items {
		text, err := n.text()
		if err != nil {
			return err
		}
		if path, ok := flag.(relative); ok {
			text = path.from(filepath.Dir(n.file), text)
		}
		if err := set(text); err != nil {
			return err
		}
	}
	return nil
}

// A node is a value in the config file that knows its place, for errors.
type node struct {
	file, key string
	value     any
	// encoding is that of the files that the config file names.
	encoding textfile.Encoding
}

// A reader takes one key's value.
type reader func(node) error

func (n node) String() string {
	if n.key == "" {
		return n.file
	}
	return n.key + " in " + n.file
}

func (n node) child(key string, value any) node {
	n.key, n.value = key, value
	return n
}

func (n node) errorf(format string, args ...any) error {
	return fmt.Errorf("%v: %w", n, fmt.Errorf(format, args...))
}

func (n node) text() (string, error) {
	switch n.value.(type) {
	case map[string]any, []any, nil:
		return "", n.errorf("it takes a single value: write it as key: value")
	default:
		return fmt.Sprint(n.value), nil
	}
}

func (n node) mapping() (map[string]any, error) {
	entries, ok := n.value.(map[string]any)
	if !ok && n.value != nil {
		return nil, n.errorf("it takes keys and values: write one key: value on each line")
	}
	return entries, nil
}

// each visits a mapping's entries, in a fixed order so that the first error is always the same.
func (n node) each(visit func(key string, child node) error) error {
	entries, err := n.mapping()
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if err := visit(key, n.child(strings.TrimPrefix(n.key+"."+key, "."), entries[key])); err != nil {
			return err
		}
	}
	return nil
}

// items visits a list's items, or one value as a list of one.
func (n node) items(visit reader) error {
	items, isList := n.value.([]any)
	if !isList {
		return visit(n)
	}
	for i, item := range items {
		if err := visit(n.child(fmt.Sprintf("%s[%d]", n.key, i), item)); err != nil {
			return err
		}
	}
	return nil
}

// fields hands each key to its reader, however the key is spelt. A null is an absent key.
func (n node) fields(readers map[string]reader) error {
	known := slices.Sorted(maps.Keys(readers))
	seen := map[int]string{}
	return n.each(func(key string, child node) error {
		i := slices.IndexFunc(known, func(name string) bool { return fold(name) == fold(key) })
		if i < 0 {
			return child.errorf("unknown key: use one of %s", strings.Join(known, ", "))
		}
		if other, twice := seen[i]; twice {
			return child.errorf("it is the same key as %s: keep one of them", other)
		}
		seen[i] = key
		if child.value == nil {
			return nil
		}
		return readers[known[i]](child)
	})
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes task-queue, TASK_QUEUE and taskQueue one key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }
