package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/text/keyname"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

// A place is where a value is in the config file.
type place struct {
	file string
	key  string // the path of keys, as the user spelt them
	line int    // 0 in a JSON file
	// children go by a struct's tag or a map's key.
	children map[string]*place
}

// child returns the place of a value within this one, or this one if the file has no such value.
func (p *place) child(name string) *place {
	if child, ok := p.children[name]; ok {
		return child
	}
	return p
}

func (p *place) dir() string { return filepath.Dir(p.file) }

func (p *place) errorf(format string, args ...any) error {
	where := p.file
	if p.line > 0 {
		where = fmt.Sprintf("line %d of %s", p.line, p.file)
	}
	if p.key != "" {
		where = p.key + " in " + where
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

// A decoder has the YAML library fill structs. A field's `yaml` tag is its key, and its `is` tag names one
// of the [kinds] if its type does not. The library matches keys only letter for letter, and its errors
// quote values and name no key, so [decoder.prepare] goes over the tree first.
type decoder struct {
	// flags are the keys that the top of the file may have beside its sections.
	flags []field
	// places go by the number that each node has in its Column, which the library's errors give back.
	places []*place
}

// decode fills what out points to from a node, and returns the first error.
func (d *decoder) decode(node *yaml.Node, at *place, out any) error {
	if err := d.prepare(node, at, reflect.TypeOf(out), ""); err != nil {
		return err
	}
	// The tree has no key twice, and the library would compare each key with every other to find that out.
	err := node.Load(out, yaml.WithUniqueKeys(false))
	if bad, ok := errors.AsType[*yaml.LoadError](err); ok {
		return d.places[bad.Mark.Column].errorf("%s", bad.Message)
	}
	return err
}

var kindOfType = map[reflect.Type]string{
	reflect.TypeFor[string]():        "text",
	reflect.TypeFor[bool]():          "switch",
	reflect.TypeFor[int]():           "limit",
	reflect.TypeFor[float64]():       "dollars",
	reflect.TypeFor[time.Duration](): "duration",
}

// prepare makes a node fit a type, or says why it does not. It checks values, respells keys as their tags
// have them, drops those whose value is null, and makes one value a list of one.
func (d *decoder) prepare(node *yaml.Node, at *place, t reflect.Type, kind string) error {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if yamltext.IsNull(node) && t.Kind() == reflect.Struct {
		*node = yaml.Node{Kind: yaml.MappingNode}
	}
	node.Column = len(d.places)
	d.places = append(d.places, at)

	switch _, readsItself := reflect.New(t).Interface().(yaml.Unmarshaler); {
	case readsItself && (node.Kind != yaml.MappingNode || len(fieldsOf(t)) == 0):
		return nil
	case t.Kind() == reflect.Slice:
		return d.prepareList(node, at, t.Elem(), kind)
	case t.Kind() == reflect.Map || t.Kind() == reflect.Struct:
		return d.prepareMapping(node, at, t, kind)
	case !isValue(node):
		return at.errorf("%w", errNotValue)
	}
	scalar, err := parse(cmp.Or(kind, kindOfType[t]), node.Value, at.dir(), t)
	if err != nil {
		return at.errorf("%w", err)
	}
	*node = scalar
	return nil
}

func (d *decoder) prepareList(node *yaml.Node, at *place, t reflect.Type, kind string) error {
	isList := node.Kind == yaml.SequenceNode
	if !isList {
		*node = yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{new(*node)}}
	}
	for i, item := range node.Content {
		child := &place{file: at.file, key: at.key, line: item.Line}
		if t.Kind() != reflect.Struct && !isValue(item) {
			return child.errorf("%w", errNotValues)
		}
		if t.Kind() == reflect.Struct && isList {
			child.key += fmt.Sprintf("[%d]", i)
		}
		if err := d.prepare(item, child, t, kind); err != nil {
			return err
		}
	}
	return nil
}

// prepareMapping is for a map or a struct.
func (d *decoder) prepareMapping(node *yaml.Node, at *place, t reflect.Type, kind string) error {
	if node.Kind != yaml.MappingNode {
		return at.errorf("%w", yamltext.ErrNotMapping)
	}
	pairs := node.Content
	node.Content = nil
	at.children = map[string]*place{}
	for pair := range slices.Chunk(pairs, 2) {
		key, value := pair[0], pair[1]
		child := &place{file: at.file, key: strings.TrimPrefix(at.key+"."+key.Value, "."), line: key.Line}
		f, err := d.lookUp(t, key.Value, kind)
		if err != nil {
			return child.errorf("%w", err)
		}
		if first, twice := at.children[f.key]; twice {
			return first.errorf("it is the same key as %s: keep one of them", key.Value)
		}
		at.children[f.key] = child
		if t.Kind() == reflect.Struct && yamltext.IsNull(value) {
			continue
		}
		node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: f.key}, value)
		if f.t == nil {
			continue
		}
		if err := d.prepare(value, child, f.t, f.kind); err != nil {
			return err
		}
	}
	return nil
}

// A field is what a key of a map or a struct holds. A flag's key has no type, as the flag reads it.
type field struct {
	key, kind string
	t         reflect.Type
}

func (d *decoder) lookUp(t reflect.Type, key, kind string) (field, error) {
	if t.Kind() == reflect.Map {
		return field{key, kind, t.Elem()}, nil
	}
	fields := fieldsOf(t)
	if t == reflect.TypeFor[file]() {
		fields = append(fields, d.flags...)
	}
	var keys []string
	for _, f := range fields {
		if keyname.Fold(f.key) == keyname.Fold(key) {
			return f, nil
		}
		keys = append(keys, f.key)
	}
	return field{}, fmt.Errorf("unknown key: use one of %s", strings.Join(sortedSet(keys), ", "))
}

func fieldsOf(t reflect.Type) (fields []field) {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); key != "" && key != "-" {
			fields = append(fields, field{key, f.Tag.Get("is"), f.Type})
		}
	}
	return fields
}

var (
	errNotValue  = errors.New("it takes a single value: write it as key: value")
	errNotValues = errors.New("it takes a list of single values: write it as [one, two]")
)

func isValue(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && !yamltext.IsNull(node) }

// texts reads a list of single values, or one value as a list of one.
func texts(node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if !isValue(item) {
			return nil, errNotValues
		}
		texts[i] = item.Value
	}
	return texts, nil
}

// filter is a list that has a default, which an empty list would be taken for.
type filter []string

func (f *filter) UnmarshalYAML(node *yaml.Node) (err error) {
	*f, err = texts(node)
	return cmp.Or(err, unless(len(*f) > 0, "the list is empty: fill it, or leave the key out for the default"))
}
