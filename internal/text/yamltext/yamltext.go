// Package yamltext reads YAML and JSON as people type and paste them. A value stays as it was typed
// wherever text is wanted. Errors quote no value, which may be a key. It opens no file.
package yamltext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/text/jsonc"
)

// Documents returns each document in the text of a file that is not empty, as JSON with its keys in order.
func Documents(path string, text []byte, layout Layout) (documents []json.RawMessage, _ error) {
	text = unfence(text)
	if isJSON(path, text) {
		return parseJSON(jsonc.Strip(text))
	}
	trees, err := parseYAML(text, layout)
	for _, tree := range trees {
		documents = append(documents, JSON(tree, layout))
	}
	return documents, err
}

// Document is [Documents] for a file that may hold only one. An empty file holds null.
func Document(path string, text []byte, layout Layout) (json.RawMessage, error) {
	documents, err := Documents(path, text, layout)
	if err != nil {
		return nil, err
	}
	return only(documents, json.RawMessage("null"))
}

// Parse is [Document] as plain values, with each number a [json.Number].
func Parse(path string, text []byte, layout Layout) (value any, _ error) {
	document, err := Document(path, text, layout)
	if err != nil {
		return nil, err
	}
	err = decodeExactly(document, &value)
	return value, err
}

// Mapping is a struct's field for keys and values that another program gets. They are read as [Data].
type Mapping map[string]any

// UnmarshalYAML gives each number as a [json.Number].
func (m *Mapping) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return ErrNotMapping
	}
	return decodeExactly(JSON(node, All(Data)), m)
}

// ErrNotMapping is for a value where keys and values are wanted.
var ErrNotMapping = errors.New("it takes keys and values: write one key: value on each line")

func decodeExactly(document []byte, out any) error {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	return decoder.Decode(out)
}

// Tree is [Document] for a reader that decodes into structs. The tree has no aliases and no merge keys.
// The nodes of a JSON file have no lines.
func Tree(path string, text []byte) (*yaml.Node, error) {
	if isJSON(path, unfence(text)) {
		value, err := Parse(path, text, nil)
		return treeOf(value), err
	}
	trees, err := parseYAML(unfence(text), All(Text))
	if err != nil {
		return nil, err
	}
	return only(trees, treeOf(nil))
}

func treeOf(value any) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	switch value := value.(type) {
	case map[string]any:
		node = &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, treeOf(key), treeOf(value[key]))
		}
	case []any:
		node = &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			node.Content = append(node.Content, treeOf(item))
		}
	case string:
		node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	case json.Number:
		node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!float", Value: value.String()}
	case bool:
		node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: fmt.Sprint(value)}
	}
	return node
}

// only returns the one document of a file, or empty if there is none.
func only[T any](documents []T, empty T) (T, error) {
	switch len(documents) {
	case 0:
		return empty, nil
	case 1:
		return documents[0], nil
	}
	return empty, fmt.Errorf("it holds %d documents: make them one, with no --- between", len(documents))
}

// isJSON keeps JSON from the YAML parser, which refuses some of it and misreads mistakes in it.
func isJSON(path string, text []byte) bool {
	return slices.Contains([]string{".json", ".jsonc", ".jsonl"}, strings.ToLower(filepath.Ext(path))) || json.Valid(text)
}

// unfence empties the lines of a Markdown fence that was copied with the text.
func unfence(text []byte) []byte {
	const fence = "```"
	inner, closed := bytes.CutSuffix(bytes.TrimSpace(text), []byte("\n"+fence))
	if end := bytes.IndexByte(inner, '\n'); closed && end > 0 && bytes.HasPrefix(inner, []byte(fence)) {
		return text[bytes.Index(text, []byte(fence))+end : bytes.LastIndex(text, []byte(fence))]
	}
	return text
}
