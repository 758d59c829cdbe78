package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// keywords are those of every draft, and the annotations that OpenAPI, Pydantic, Gemini and editors add.
var keywords = strings.Fields(`
	$schema $id $ref $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $vocabulary $comment $defs definitions
	allOf anyOf oneOf not if then else dependentSchemas dependencies
	items prefixItems additionalItems contains unevaluatedItems
	properties patternProperties additionalProperties propertyNames unevaluatedProperties
	type enum const multipleOf maximum exclusiveMaximum minimum exclusiveMinimum maxLength minLength pattern format
	maxItems minItems uniqueItems maxContains minContains maxProperties minProperties required dependentRequired
	title description default deprecated readOnly writeOnly examples contentEncoding contentMediaType contentSchema
	nullable discriminator example externalDocs xml propertyOrdering markdownDescription enumDescriptions enumNames`)

// Validate refuses a schema that a user wrote if it does not compile, or if it has a key that is no
// keyword. JSON Schema ignores such a key, so "Required" would enforce nothing.
func Validate(raw json.RawMessage) error {
	if _, err := Compile(raw); err != nil {
		return err
	}
	var unknown []string
	Rewrite(Standard(raw), func(s Node) {
		for key := range s {
			if !isKeyword(key, raw) {
				unknown = append(unknown, key)
			}
		}
	})
	if len(unknown) == 0 {
		return nil
	}
	const listed = 5
	slices.Sort(unknown)
	unknown = slices.Compact(unknown)
	var faults []string
	for _, key := range unknown[:min(len(unknown), listed)] {
		faults = append(faults, fmt.Sprintf("%.60q (%s)", key, adviseOnKeyword(key)))
	}
	return fmt.Errorf("JSON Schema has no such keyword, so it would enforce nothing: %s", strings.Join(faults, ", "))
}

// MarkExtensions starts each key that is no keyword with x-, so that a schema that a program wrote passes [Validate].
func MarkExtensions(raw json.RawMessage) json.RawMessage {
	return Rewrite(Standard(raw), func(s Node) {
		for key, value := range s {
			if !isKeyword(key, raw) {
				s["x-"+key] = value
				delete(s, key)
			}
		}
	})
}

// isKeyword also takes an extension, draft 4's id, and a key that a reference leads through.
func isKeyword(key string, whole json.RawMessage) bool {
	return slices.Contains(keywords, key) || strings.HasPrefix(key, "x-") ||
		key == "id" && bytes.Contains(whole, []byte("draft-04")) || bytes.Contains(whole, []byte(`"#/`+key+`/`))
}

func adviseOnKeyword(key string) string {
	bare := strings.NewReplacer("_", "", "-", "", " ", "", "$", "").Replace
	switch key {
	case "schema", "json_schema", "strict":
		return "give the schema alone, without an API's wrapper"
	}
	for _, keyword := range keywords {
		if strings.EqualFold(bare(keyword), bare(key)) {
			return fmt.Sprintf("write %q", keyword)
		}
	}
	return `check its spelling, put a field under "properties", or start a note's key with x-`
}

var (
	// bounds has the names that Pydantic leaves in the schema of a union, or of a field with a validator.
	bounds      = map[string]string{"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum", "multiple_of": "multipleOf"}
	nonstandard = regexp.MustCompile(`"(nullable|[gl][te]|multiple_of)"`)
)

// Standard returns a schema with OpenAPI's "nullable": true and Pydantic's bounds spelt as JSON Schema has
// them. One without those is returned as it is.
func Standard(raw json.RawMessage) json.RawMessage {
	if !nonstandard.Match(raw) {
		return raw
	}
	return Rewrite(raw, func(s Node) {
		for name, keyword := range bounds {
			var bound *float64
			if json.Unmarshal(s[name], &bound) == nil && bound != nil && !s.Has(keyword) {
				s[keyword] = s[name]
				delete(s, name)
			}
		}
		if string(s["nullable"]) == "true" {
			allowNull(s)
		}
		if string(s["nullable"]) == "true" || string(s["nullable"]) == "false" {
			delete(s, "nullable")
		}
	})
}

func allowNull(s Node) {
	if name := s.String("type"); name != "" {
		s.Set("type", []string{name})
	}
	if types := list[string](s["type"]); types != nil && !s.HasType("null") {
		s.Set("type", append(types, "null"))
	}
	isNull := func(value json.RawMessage) bool { return string(value) == "null" }
	if values := list[json.RawMessage](s["enum"]); values != nil && !slices.ContainsFunc(values, isNull) {
		s.Set("enum", append(values, json.RawMessage("null")))
	}
	// Any of these may refuse null whatever the type says.
	rest := Node{}
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "not", "const", "if", "then", "else"} {
		if s.Has(keyword) {
			rest[keyword] = s[keyword]
			delete(s, keyword)
		}
	}
	if len(rest) > 0 {
		s.Set("anyOf", []Node{rest, {"type": json.RawMessage(`"null"`)}})
	}
}
