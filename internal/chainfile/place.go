package chainfile

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// place is where a value stands in a file. It decides whether YAML's 007 or True is text.
type place int

const (
	// asWritten is where text is wanted. A number that JSON spells alike stays one, as package api
	// reads its text.
	asWritten place = iota
	// chainOrTemplate is the top of such a file, and withinChain is the rest.
	chainOrTemplate
	withinChain
	// typed is a schema, options or a number, where a value means what YAML says.
	typed
	// onlyText is where a schema or an option wants a string.
	onlyText
	// typeName is a schema's type, where null is a name too.
	typeName
)

var (
	typedKeys = []string{"resultschema", "options", "priority", "maxattempts"}
	// textKeys always hold strings, and valueKeys do so in a schema whose type is string.
	textKeys  = []string{"title", "description", "pattern", "format", "required", "$comment", "stop"}
	valueKeys = []string{"enum", "const", "default", "examples"}
)

// under returns the place of a key's value. The mapping has "type: string" if ofStrings is set.
func (p place) under(key string, ofStrings bool) place {
	switch p {
	case chainOrTemplate, withinChain:
		if slices.Contains(typedKeys, fold(key)) {
			return typed
		}
		return withinChain
	case typed, onlyText, typeName:
		if key == "type" {
			return typeName
		}
		if slices.Contains(textKeys, key) || ofStrings && slices.Contains(valueKeys, key) {
			return onlyText
		}
		return typed
	}
	return p
}

// ignores reports whether a key is there only to hold anchors, as in Compose and GitLab files.
func (p place) ignores(key string) bool {
	return p == chainOrTemplate && (strings.HasPrefix(key, "x-") || strings.HasPrefix(key, "."))
}

// literal returns a scalar's JSON, unless it is a string.
func (p place) literal(scalar *yaml.Node) (string, bool) {
	switch tag := scalar.ShortTag(); {
	case p == typeName:
		return "", false
	case tag == "!!null":
		return "null", true
	case p == onlyText || tag != "!!int" && tag != "!!float" && tag != "!!bool":
		return "", false
	case json.Valid([]byte(scalar.Value)):
		return scalar.Value, true
	case p != typed:
		return "", false
	}
	var value any
	if scalar.Decode(&value) != nil {
		return "", false
	}
	literal, err := json.Marshal(value) // JSON has no .inf or .nan.
	return string(literal), err == nil
}
