package toolbox

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxDepth is how many lists and dicts deep a type is written.
	maxDepth = 3
	// maxReferences is how many references and unions are followed in a row. They may form a circle.
	maxReferences = 4
)

// A shape is as much of a JSON Schema as a Python type can show.
type shape struct {
	Type        json.RawMessage   `json:"type"`
	Nullable    bool              `json:"nullable"`
	Description string            `json:"description"`
	Default     json.RawMessage   `json:"default"`
	Const       json.RawMessage   `json:"const"`
	Enum        []json.RawMessage `json:"enum"`
	Items       *shape            `json:"items"`
	Properties  map[string]shape  `json:"properties"`
	Required    []string          `json:"required"`
	Additional  json.RawMessage   `json:"additionalProperties"`
	AnyOf       []shape           `json:"anyOf"`
	OneOf       []shape           `json:"oneOf"`
	AllOf       []shape           `json:"allOf"`
	Ref         string            `json:"$ref"`
	Defs        map[string]shape  `json:"$defs"`
	Definitions map[string]shape  `json:"definitions"`
}

func readShape(schema json.RawMessage) (s shape) {
	_ = json.Unmarshal(schema, &s) // It passes over a part that it cannot read, which is then Any.
	return s
}

// open reports whether an object says that it takes keys beyond its properties.
func (s shape) open() bool { return s.Additional != nil && string(s.Additional) != "false" }

// defaultValue shows a number or a boolean. Anything else may be long, or be a server's secret.
func (s shape) defaultValue() string {
	if len(s.Default) == 0 || strings.ContainsRune(`"[{n`, rune(s.Default[0])) {
		return "..."
	}
	return literal(s.Default)
}

func literal(value json.RawMessage) string {
	return cmp.Or(map[string]string{"true": "True", "false": "False", "null": "None"}[string(value)], string(value))
}

// types returns the Python types, of which a value may have any one, for a part of the schema s.
func (s shape) types(part shape, depth int) []string {
	var types []string
	if part.Nullable {
		types = []string{"None"}
	}
	for _, option := range s.options(part, maxReferences) {
		for _, t := range s.plainTypes(option, depth) {
			if !slices.Contains(types, t) {
				types = append(types, t)
			}
		}
	}
	if i := slices.Index(types, "None"); i >= 0 {
		types = append(slices.Delete(types, i, i+1), "None")
	}
	return types
}

// options replaces references and unions with what they stand for.
func (s shape) options(part shape, hops int) (options []shape) {
	parts := slices.Concat(part.AnyOf, part.OneOf)
	if len(part.AllOf) == 1 {
		parts = part.AllOf
	}
	if name, ok := strings.CutPrefix(part.Ref, "#/$defs/"); ok {
		parts = []shape{s.Defs[name]}
	} else if name, ok := strings.CutPrefix(part.Ref, "#/definitions/"); ok {
		parts = []shape{s.Definitions[name]}
	}
	if len(parts) == 0 || part.Type != nil || hops == 0 {
		return []shape{part}
	}
	for _, p := range parts {
		options = append(options, s.options(p, hops-1)...)
	}
	return options
}

var scalars = map[string]string{"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

func (s shape) plainTypes(part shape, depth int) (types []string) {
	if part.Const != nil {
		part.Enum = []json.RawMessage{part.Const}
	}
	if len(part.Enum) > 0 {
		var values []string
		for _, value := range part.Enum {
			values = append(values, literal(value))
		}
		return []string{"Literal[" + list(values) + "]"}
	}
	kinds := []string{strings.Trim(string(part.Type), `"`)}
	_ = json.Unmarshal(part.Type, &kinds) // This succeeds only if the type is a list of names.
	for _, kind := range kinds {
		switch {
		case kind == "array" && (part.Items == nil || depth == 0):
			types = append(types, "list")
		case kind == "array":
			types = append(types, "list["+strings.Join(s.types(*part.Items, depth-1), " | ")+"]")
		case kind == "object":
			types = append(types, s.dict(part, depth))
		default:
			types = append(types, cmp.Or(scalars[kind], "Any"))
		}
	}
	return types
}

// dict writes an object as {"name": str, "age"?: int}, which is shorter than a TypedDict.
func (s shape) dict(object shape, depth int) string {
	if len(object.Properties) == 0 || depth == 0 {
		return "dict"
	}
	var fields []string
	for _, key := range slices.Sorted(maps.Keys(object.Properties)) {
		field := strconv.Quote(key)
		if !slices.Contains(object.Required, key) {
			field += "?"
		}
		fields = append(fields, field+": "+strings.Join(s.types(object.Properties[key], depth-1), " | "))
	}
	return "{" + list(fields) + "}"
}
