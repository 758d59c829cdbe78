package yamltext

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// maxAliasBytes is the most that aliases may add to a file, with each value counted as nodeBytes more.
	maxAliasBytes = 32 << 20
	nodeBytes     = 64
)

// parseYAML returns each document that is not empty, with its aliases and merge keys written out.
func parseYAML(text []byte, layout Layout) (trees []*yaml.Node, _ error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	e := expander{layout: layout, entered: map[*yaml.Node]bool{}}
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return trees, nil
		}
		if fault, ok := errors.AsType[*yaml.LoadError](err); ok {
			return nil, explain(fault, text)
		}
		if err != nil {
			return nil, err
		}
		tree, err := e.expand(document.Content[0], true)
		if err != nil {
			return nil, err
		}
		if !IsNull(tree) {
			trees = append(trees, tree)
		}
	}
}

// IsNull reports whether a node is a null, or a key's missing value.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// explain gives a fault its line and its cure.
func explain(fault *yaml.LoadError, text []byte) error {
	if fault.Stage == yaml.ReaderStage { // It has an offset, and no line.
		return fmt.Errorf("line %d: %s: delete that character", lineAt(text, int64(fault.Mark.Index)), fault.Message)
	}
	return fmt.Errorf("line %d: %s: %s", faultLine(fault), fault.Message, advice(text))
}

// faultLine is where an unclosed quote or bracket opens, and otherwise where the parser stopped.
func faultLine(fault *yaml.LoadError) int {
	if strings.Contains(fault.ContextMsg, "flow") || strings.Contains(fault.ContextMsg, "quoted") || strings.Contains(fault.ContextMsg, "simple key") {
		return fault.ContextMark.Line
	}
	return fault.Mark.Line
}

// advice is the likeliest cure for a text that does not parse, as the parser speaks in the terms of its grammar.
func advice(text []byte) string {
	for _, before := range []string{"-", "\n", ":"} {
		if i := bytes.Index(text, []byte(before+"\u00a0")); i >= 0 {
			return fmt.Sprintf("type a plain space for the no-break space on line %d", lineAt(text, int64(i+1)))
		}
	}
	if i := bytes.Index(text, []byte("\n\t")); i >= 0 {
		return fmt.Sprintf("indent with spaces, not with a tab as on line %d", lineAt(text, int64(i+1)))
	}
	return `line up the keys of each level, and put quotes around text that holds ": " or starts with a sign such as { or *`
}

// An expander writes aliases and merge keys out. The library does that only for Go maps, which lose the
// order of a schema's properties, and it limits aliases by their number, not by their size.
type expander struct {
	layout  Layout
	entered map[*yaml.Node]bool // the anchors whose aliases are being expanded
	added   int                 // the bytes that all aliases have added
}

// expand returns a copy of a node. One at the top of a document may have keys that are [Ignored].
func (e *expander) expand(node *yaml.Node, top bool) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		if e.entered[node.Alias] {
			return nil, fmt.Errorf("line %d: an alias is within its own anchor: write the value out", node.Line)
		}
		e.entered[node.Alias] = true
		defer delete(e.entered, node.Alias)
		return e.expand(node.Alias, top)
	}
	if len(e.entered) > 0 {
		e.added += nodeBytes + len(node.Value)
	}
	switch {
	case e.added > maxAliasBytes:
		return nil, fmt.Errorf("line %d: aliases repeat this past the limit of %d bytes: use fewer of them", node.Line, maxAliasBytes)
	case node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!"):
		return nil, fmt.Errorf("line %d: a tag such as !include means nothing here: write the value out, in quotes if it starts with \"!\"", node.Line)
	case node.Kind == yaml.MappingNode:
		return e.mapping(node, top)
	}
	plain := *node
	plain.Content = nil
	for _, item := range node.Content {
		item, err := e.expand(item, top)
		if err != nil {
			return nil, err
		}
		plain.Content = append(plain.Content, item)
	}
	return &plain, nil
}

// mapping applies merge keys: a mapping's own keys win, and then those of the first merge that has them.
func (e *expander) mapping(node *yaml.Node, top bool) (*yaml.Node, error) {
	var own []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, err := e.expand(pair[0], false)
		switch {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("line %d: a key must be text: put quotes around text that starts with a brace", key.Line)
		case taken[key.Value]:
			return nil, fmt.Errorf("line %d: %w", key.Line, duplicate(key.Value))
		}
		taken[key.Value] = true
		if top && e.layout([]string{key.Value}) == Ignored {
			continue
		}
		value, err := e.expand(pair[1], top && key.Tag == "!!merge")
		if err != nil {
			return nil, err
		}
		own = append(own, key, value)
	}
	plain := &yaml.Node{Kind: yaml.MappingNode, Line: node.Line}
	for pair := range slices.Chunk(own, 2) {
		if pair[0].Tag != "!!merge" {
			plain.Content = append(plain.Content, pair...)
		} else if err := merge(plain, pair[1], taken); err != nil {
			return nil, err
		}
	}
	return plain, nil
}

// merge adds the pairs of a mapping, or of a list of them, whose keys are not taken.
func merge(target, source *yaml.Node, taken map[string]bool) error {
	switch source.Kind {
	case yaml.SequenceNode:
		for _, item := range source.Content {
			if err := merge(target, item, taken); err != nil {
				return err
			}
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(source.Content, 2) {
			if !taken[pair[0].Value] {
				taken[pair[0].Value] = true
				target.Content = append(target.Content, pair...)
			}
		}
	default:
		return fmt.Errorf("line %d: << merges keys and values: give it an alias such as *defaults", source.Line)
	}
	return nil
}
