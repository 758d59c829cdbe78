package anthropic

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/dormouse/dormouse/internal/schema"
)

// What structured output knows. The API refuses a schema with anything else.
var (
	keywords = []string{
		"$ref", "$defs", "definitions", "type", "anyOf", "allOf", "title", "description", "enum", "const",
		"properties", "additionalProperties", "required", "items", "minItems", "format",
	}
	formats = []string{"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
)

// outputSchema returns as much of a schema as the API can enforce: the caller validates the rest. It is
// nil where the API's rules would keep the model from a valid answer, as for an object with keys of the
// model's own choice, which the API would have be empty.
func outputSchema(whole json.RawMessage) json.RawMessage {
	enforceable := len(whole) > 0 && !schema.Recurs(whole)
	if !enforceable {
		return nil
	}
	part := schema.Rewrite(whole, func(s schema.Node) {
		if s.Has("oneOf") && !s.Has("anyOf") {
			s["anyOf"] = s["oneOf"]
		}
		typed := s.Has("type") || s.Has("anyOf") || s.Has("allOf") || s.Has("$ref") || s.Has("enum") || s.Has("const")
		open := s.Has("patternProperties") || s.Has("additionalProperties") && string(s["additionalProperties"]) != "false"
		switch {
		case !typed, s.HasType("array") && (!s.Has("items") || s.Has("prefixItems")), s.HasType("object") && (open || !s.Has("properties")):
			enforceable = false
		case s.HasType("object"):
			s.Set("additionalProperties", false)
		}
		if !slices.Contains(formats, s.String("format")) {
			delete(s, "format")
		}
		if least := string(s["minItems"]); least != "0" && least != "1" {
			delete(s, "minItems")
		}
		maps.DeleteFunc(s, func(keyword string, _ json.RawMessage) bool { return !slices.Contains(keywords, keyword) })
	})
	if !enforceable || part[0] != '{' {
		return nil
	}
	return part
}
