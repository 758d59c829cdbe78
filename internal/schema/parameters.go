package schema

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// AsParameters returns a tool's schema in a form that every provider takes: one object at the root, with
// no choice there, and items for each array. It allows all that the original does, and the tool itself
// refuses the rest. A schema that has that form already is returned as it is.
func AsParameters(original json.RawMessage) json.RawMessage {
	var root Node
	if json.Unmarshal(original, &root) != nil || root == nil {
		return nil
	}
	changed := root.String("type") != "object" || !root.Has("properties")
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not"} {
		changed = changed || root.Has(keyword)
	}
	isRoot := true
	rewritten := Rewrite(original, func(s Node) {
		if isRoot && changed {
			flatten(s, original)
		}
		isRoot = false
		if giveItems(s) {
			changed = true
		}
	})
	if !changed {
		return original
	}
	return rewritten
}

// giveItems makes sure that an array has one schema for its items, and reports whether it had none.
func giveItems(s Node) bool {
	switch {
	case !s.HasType("array"):
		return false
	case list[json.RawMessage](s["items"]) != nil: // A tuple, as older drafts write it.
		s["prefixItems"] = s["items"]
		delete(s, "additionalItems")
	case s.Has("items") && string(s["items"]) != "null":
		return false
	}
	s.Set("items", Node{})
	return true
}

// flatten makes one object of a root that combines several.
func flatten(root Node, original json.RawMessage) {
	m := merger{root: original, entered: map[string]bool{}}
	required := m.add(root)
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not", "required"} {
		delete(root, keyword)
	}
	root.Set("type", "object")
	root["properties"] = m.properties.encode()
	if len(required) > 0 {
		root.Set("required", required)
	}
	if len(m.choices) > 1 {
		root.Set("description", strings.TrimSpace(root.String("description")+" Give at least: "+strings.Join(m.choices, "; or ")+"."))
	}
}

// A merger gathers the properties of all of a schema's branches.
type merger struct {
	root       json.RawMessage
	entered    map[string]bool
	properties ordered
	// choices has what each alternative requires, for the model to read.
	choices []string
}

// add takes in a schema's properties, and returns those that it requires in every case.
func (m *merger) add(s Node) (required []string) {
	for name, property := range members(s["properties"]) {
		if earlier := m.properties.values[name]; earlier != nil && !bytes.Equal(earlier, property) {
			property = slices.Concat([]byte(`{"anyOf":[`), earlier, []byte(","), property, []byte("]}"))
		}
		m.properties.set(name, property)
	}
	required = list[string](s["required"])

	parts := list[Node](s["allOf"])
	if ref := s.String("$ref"); ref != "" && !m.entered[ref] {
		m.entered[ref] = true
		var target Node
		_ = json.Unmarshal(resolve(m.root, ref), &target) // A reference to nothing adds nothing.
		parts = append(parts, target)
	}
	for _, part := range parts {
		required = append(required, m.add(part)...)
	}

	var common []string
	for i, branch := range slices.Concat(list[Node](s["anyOf"]), list[Node](s["oneOf"])) {
		own := m.add(branch)
		if len(own) > 0 {
			m.choices = append(m.choices, strings.Join(own, ", "))
		}
		if i == 0 {
			common = own
		}
		common = slices.DeleteFunc(common, func(name string) bool { return !slices.Contains(own, name) })
	}
	return slices.Compact(slices.Sorted(slices.Values(append(required, common...))))
}
