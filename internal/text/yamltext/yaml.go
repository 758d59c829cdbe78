package yamltext

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

const (
	// maxAliasBytes is the most that aliases may add to a file, with each value counted as nodeBytes more.
	maxAliasBytes = 32 << 20
	nodeBytes     = 64
)

// parseYAML returns each document that is not empty, as JSON with its keys in the same order.
func parseYAML(text []byte, layout Layout) (documents []json.RawMessage, err error) {
	decoder, c := yaml.NewDecoder(bytes.NewReader(text)), converter{layout: layout, entered: map[*yaml.Node]bool{}}
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if fault, ok := errors.AsType[*yaml.LoadError](err); ok {
			return nil, fmt.Errorf("line %d: %s: %s", faultLine(fault), fault.Message, mend(text))
		}
		if err != nil {
			return nil, err
		}
		c.out = new(bytes.Buffer)
		if err := c.value(node.Content[0], layout(nil)); err != nil {
			return nil, err
		}
		if converted := c.out.Bytes(); string(converted) != "null" {
			documents = append(documents, converted)
		}
	}
}

// faultLine is where an unclosed quote or bracket opens, and otherwise where the parser stopped.
func faultLine(fault *yaml.LoadError) int {
	if strings.Contains(fault.ContextMsg, "flow") || strings.Contains(fault.ContextMsg, "quoted") || strings.Contains(fault.ContextMsg, "simple key") {
		return fault.ContextMark.Line
	}
	return fault.Mark.Line
}

// converter writes YAML as JSON.
type converter struct {
	out    *bytes.Buffer
	layout Layout
	// path has the keys above the value under way.
	path []string
	// entered holds the anchors whose aliases are being expanded, and expanded is what all have cost.
	entered  map[*yaml.Node]bool
	expanded int
}

// pair is a key of a mapping, with its value.
type pair struct {
	key   string
	value *yaml.Node
}

func (c *converter) value(node *yaml.Node, at Place) error {
	return c.visit(node, func(node *yaml.Node) error {
		switch node.Kind {
		case yaml.MappingNode:
			return c.mapping(node, at)
		case yaml.SequenceNode:
			return c.list('[', ']', len(node.Content), func(i int) error { return c.value(node.Content[i], at) })
		}
		if literal, ok := at.literal(node); ok {
			c.out.WriteString(literal)
		} else {
			c.text(node.Value)
		}
		return nil
	})
}

// visit calls f with the node, or with the one that it is an alias of.
func (c *converter) visit(node *yaml.Node, f func(*yaml.Node) error) error {
	if node.Kind == yaml.AliasNode {
		if c.entered[node.Alias] {
			return fmt.Errorf("line %d: an alias is within its own anchor: write the value out", node.Line)
		}
		c.entered[node.Alias] = true
		defer delete(c.entered, node.Alias)
		return c.visit(node.Alias, f)
	}
	if len(c.entered) > 0 {
		if c.expanded += nodeBytes + len(node.Value); c.expanded > maxAliasBytes {
			return fmt.Errorf("line %d: aliases repeat this past the limit of %d bytes: use fewer of them", node.Line, maxAliasBytes)
		}
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		return fmt.Errorf("line %d: a tag such as !include means nothing here: write the value out, in quotes if it starts with \"!\"", node.Line)
	}
	return f(node)
}

func (c *converter) mapping(node *yaml.Node, at Place) error {
	pairs, err := c.pairs(node)
	if err != nil {
		return err
	}
	path, ofStrings := c.path, slices.ContainsFunc(pairs, isStringType)
	defer func() { c.path = path }()
	pairs = slices.DeleteFunc(pairs, func(p pair) bool { return at.under(c.layout, append(path, p.key), ofStrings) == Ignored })
	return c.list('{', '}', len(pairs), func(i int) error {
		c.text(pairs[i].key)
		c.out.WriteByte(':')
		c.path = append(c.path[:len(path)], pairs[i].key)
		return c.value(pairs[i].value, at.under(c.layout, c.path, ofStrings))
	})
}

// pairs applies merge keys: a mapping's own keys win, and then those of the first merge that has them.
func (c *converter) pairs(mapping *yaml.Node) (pairs []pair, err error) {
	taken := map[string]bool{}
	for entry := range slices.Chunk(mapping.Content, 2) {
		err := c.visit(entry[0], func(key *yaml.Node) error {
			if key.Kind != yaml.ScalarNode {
				return fmt.Errorf("line %d: a key must be text: put quotes around text that starts with a brace", key.Line)
			}
			if taken[key.Value] {
				return fmt.Errorf("line %d: %w", key.Line, duplicate(key.Value))
			}
			taken[key.Value] = true
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for entry := range slices.Chunk(mapping.Content, 2) {
		if key := cmp.Or(entry[0].Alias, entry[0]); key.Tag != "!!merge" {
			pairs = append(pairs, pair{key.Value, entry[1]})
		} else if pairs, err = c.merge(pairs, entry[1], taken); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

// merge adds the pairs of a mapping, or of a list of them, whose keys are not taken.
func (c *converter) merge(pairs []pair, source *yaml.Node, taken map[string]bool) ([]pair, error) {
	err := c.visit(source, func(source *yaml.Node) (err error) {
		switch source.Kind {
		case yaml.SequenceNode:
			for _, item := range source.Content {
				if pairs, err = c.merge(pairs, item, taken); err != nil {
					return err
				}
			}
			return nil
		case yaml.MappingNode:
			more, err := c.pairs(source)
			for _, p := range more {
				if !taken[p.key] {
					pairs, taken[p.key] = append(pairs, pair{p.key, aliasOf(p.value)}), true
				}
			}
			return err
		}
		return fmt.Errorf("line %d: << merges keys and values: give it an alias such as *defaults", source.Line)
	})
	return pairs, err
}

// aliasOf makes a merged value count against the limit, and be checked for holding itself.
func aliasOf(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node
	}
	return &yaml.Node{Kind: yaml.AliasNode, Alias: node, Value: node.Value, Line: node.Line}
}

func (c *converter) list(opening, closing byte, length int, item func(i int) error) error {
	c.out.WriteByte(opening)
	for i := range length {
		if i > 0 {
			c.out.WriteByte(',')
		}
		if err := item(i); err != nil {
			return err
		}
	}
	return c.out.WriteByte(closing)
}

func (c *converter) text(text string) {
	c.out.Write(plainjson.AppendString(c.out.AvailableBuffer(), text))
}
