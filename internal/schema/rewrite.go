package schema

import (
	"bytes"
	"encoding/json"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// A Node is one schema's keywords. Their values stay raw, since a model writes properties in the order
// that they are listed.
type Node map[string]json.RawMessage

// Has reports whether the schema has a keyword.
func (n Node) Has(keyword string) bool { return n[keyword] != nil }

// String returns a keyword's value, or "" if that is no string.
func (n Node) String(keyword string) (value string) {
	_ = json.Unmarshal(n[keyword], &value)
	return value
}

// HasType reports whether a type is the schema's, or among its types.
func (n Node) HasType(name string) bool {
	return n.String("type") == name || slices.Contains(list[string](n["type"]), name)
}

// Set gives a keyword a value that can be written as JSON.
func (n Node) Set(keyword string, value any) { n[keyword], _ = plainjson.Marshal(value) }

// list returns nothing for a value that is no list of T.
func list[T any](raw json.RawMessage) (values []T) {
	_ = json.Unmarshal(raw, &values)
	return values
}

// Rewrite returns a schema after change has had it and each schema within it, the outer ones first.
func Rewrite(raw json.RawMessage, change func(Node)) json.RawMessage {
	if branches := list[json.RawMessage](raw); branches != nil {
		for i := range branches {
			branches[i] = Rewrite(branches[i], change)
		}
		raw, _ = plainjson.Marshal(branches) // All of it was decoded from JSON.
		return raw
	}
	var node Node
	if json.Unmarshal(raw, &node) != nil || node == nil {
		return raw
	}
	change(node)
	for keyword, value := range node {
		switch keyword {
		case "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "unevaluatedProperties",
			"unevaluatedItems", "propertyNames", "contentSchema", "anyOf", "oneOf", "allOf", "not", "if", "then", "else":
			node[keyword] = Rewrite(value, change)
		case "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions":
			if value[0] != '{' {
				continue
			}
			var rewritten ordered
			for name, member := range members(value) {
				rewritten.set(name, Rewrite(member, change))
			}
			node[keyword] = rewritten.encode()
		}
	}
	raw, _ = plainjson.Marshal(node)
	return raw
}

// members yields an object's keys and values in the order that they are written.
func members(object json.RawMessage) iter.Seq2[string, json.RawMessage] {
	return func(yield func(string, json.RawMessage) bool) {
		decoder := json.NewDecoder(bytes.NewReader(object))
		if opening, _ := decoder.Token(); opening != json.Delim('{') {
			return
		}
		for decoder.More() {
			key, _ := decoder.Token()
			name, _ := key.(string)
			var value json.RawMessage
			if decoder.Decode(&value) != nil || !yield(name, value) {
				return
			}
		}
	}
}

// ordered is an object that keeps its keys in the order that they were first set.
type ordered struct {
	names  []string
	values Node
}

func (o *ordered) set(name string, value json.RawMessage) {
	if o.values == nil {
		o.values = Node{}
	}
	if !o.values.Has(name) {
		o.names = append(o.names, name)
	}
	o.values[name] = value
}

func (o *ordered) encode() json.RawMessage {
	data := []byte{'{'}
	for i, name := range o.names {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(append(plainjson.AppendString(data, name), ':'), o.values[name]...)
	}
	return append(data, '}')
}

var reference = regexp.MustCompile(`"\$ref"\s*:\s*"([^"]*)"`)

// Recurs reports whether a schema refers to itself, however indirectly.
func Recurs(root json.RawMessage) bool {
	const entered, left = 1, 2
	visits := map[string]int{}
	var recurs func(json.RawMessage) bool
	recurs = func(part json.RawMessage) bool {
		for _, match := range reference.FindAllSubmatch(part, -1) {
			ref := string(match[1])
			if visits[ref] == left {
				continue
			}
			if visits[ref] == entered {
				return true
			}
			visits[ref] = entered
			if recurs(resolve(root, ref)) {
				return true
			}
			visits[ref] = left
		}
		return false
	}
	return recurs(root)
}

// resolve returns what a reference such as #/$defs/Book points at, or nil.
func resolve(root json.RawMessage, ref string) json.RawMessage {
	path, local := strings.CutPrefix(ref, "#")
	if !local {
		return nil
	}
	for _, step := range strings.Split(path, "/")[1:] {
		var node Node
		_ = json.Unmarshal(root, &node) // Anything else has no members.
		root = node[step]
	}
	return root
}
