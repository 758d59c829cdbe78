package yamltext

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// Place is what a part of a file is for. It decides whether YAML's 1.10 or True is text.
type Place int

// The places that a [Layout] may give.
const (
	// Text is where every value but a null is text, as it was typed.
	Text Place = iota
	// AsWritten is [Text] for a reader that takes a number's text. What JSON spells alike stays bare.
	AsWritten
	// Data is where a value means what YAML says, such as a model's options.
	Data
	// Schema is [Data], but for the keywords of JSON Schema that want text.
	Schema
	// Ignored is a key at the top of a document that is there only to hold anchors.
	Ignored

	// schemaText is where a schema wants a string, and schemaType is its type, where null is a name too.
	schemaText
	schemaType
)

// A Layout gives the place of the value under a path of keys, in which lists do not count. It is not
// asked about what lies within [Data] or a [Schema].
type Layout func(path []string) Place

// All is the layout of a file that is one place.
func All(p Place) Layout { return func([]string) Place { return p } }

// JSON writes a node of a [Tree] as JSON, with its keys in order.
func JSON(node *yaml.Node, layout Layout) json.RawMessage {
	return layout.appendJSON(nil, node, nil, layout(nil))
}

func (l Layout) appendJSON(out []byte, node *yaml.Node, path []string, at Place) []byte {
	switch node.Kind {
	case yaml.MappingNode:
		ofStrings := hasStringType(node)
		out = append(out, '{')
		for pair := range slices.Chunk(node.Content, 2) {
			below := append(path, pair[0].Value) //nolint:gocritic // Each key in turn takes the same slot.
			out = append(plainjson.AppendString(out, pair[0].Value), ':')
			out = append(l.appendJSON(out, pair[1], below, at.under(l, below, ofStrings)), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case yaml.SequenceNode:
		out = append(out, '[')
		for _, item := range node.Content {
			out = append(l.appendJSON(out, item, path, at), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	}
	if literal, ok := at.literal(node); ok {
		return append(out, literal...)
	}
	return plainjson.AppendString(out, node.Value)
}

var (
	// textKeys always hold strings, and valueKeys do so in a schema whose type is string.
	textKeys  = []string{"title", "description", "pattern", "format", "required", "$comment"}
	valueKeys = []string{"enum", "const", "default", "examples"}
)

// under returns the place of the value under the last key of path, within a mapping at p.
func (p Place) under(layout Layout, path []string, ofStrings bool) Place {
	switch key := path[len(path)-1]; {
	case p == Text || p == AsWritten:
		return layout(path)
	case p == Data:
		return Data
	case key == "type":
		return schemaType
	case slices.Contains(textKeys, key) || ofStrings && slices.Contains(valueKeys, key):
		return schemaText
	}
	return Schema
}

// hasStringType reports whether a mapping has "type: string", with or without null.
func hasStringType(mapping *yaml.Node) bool {
	isOther := func(name *yaml.Node) bool { return name.Value != "string" && name.Value != "null" }
	for pair := range slices.Chunk(mapping.Content, 2) {
		if key, value := pair[0], pair[1]; key.Value == "type" {
			return value.Value == "string" || value.Kind == yaml.SequenceNode && !slices.ContainsFunc(value.Content, isOther)
		}
	}
	return false
}

// leadingZero starts a code such as 00123, which nobody means as octal.
var leadingZero = regexp.MustCompile(`^[+-]?0\d`)

// literal returns a scalar's JSON, unless it is a string.
func (p Place) literal(scalar *yaml.Node) (string, bool) {
	switch tag := scalar.ShortTag(); {
	case p == schemaType:
		return "", false
	case tag == "!!null":
		return "null", true
	case p == Text || p == schemaText || tag != "!!int" && tag != "!!float" && tag != "!!bool":
		return "", false
	case json.Valid([]byte(scalar.Value)):
		return scalar.Value, true
	case p == AsWritten || leadingZero.MatchString(scalar.Value):
		return "", false
	}
	var value any
	if scalar.Decode(&value) != nil {
		return "", false
	}
	literal, err := json.Marshal(value) // JSON has no .inf or .nan.
	return string(literal), err == nil
}
