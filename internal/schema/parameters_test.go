package schema_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/schema"
)

func TestParametersTakeAFormThatProvidersAccept(t *testing.T) {
	const fine = `{"type": "object", "properties": {"z": {"anyOf": [{"type": "null"}]}, "items": {"type": "string"}}}`
	assert.Equal(t, json.RawMessage(fine), schema.AsParameters(json.RawMessage(fine)), "byte for byte") //nolint:testifylint // The order of keys counts.

	for original, want := range map[string]string{
		`{}`: `{"type":"object","properties":{}}`,
		`{"type":"object","properties":{"a":{"anyOf":[{"type":["array","null"]}]}}}`: `{"type":"object","properties":{"a":{"anyOf":[{"type":["array","null"],"items":{}}]}}}`,
		`{"type":"object","properties":{"at":{"type":"array","items":[{"type":"number"},{"type":"array"}],"additionalItems":false}}}`: `{
			"type":"object","properties":{"at":{"type":"array","items":{},"prefixItems":[{"type":"number"},{"type":"array","items":{}}]}}}`,
		`{"type":"object","properties":{},"then":{"properties":{"a":{"type":"array","items":null}}}}`: `{
			"type":"object","properties":{},"then":{"properties":{"a":{"type":"array","items":{}}}}}`,
		`{"anyOf":[{"properties":{"k":{"const":1},"id":{}},"required":["k","id"]},{"$ref":"#/$defs/b"}],
		  "$defs":{"b":{"properties":{"k":{"const":2},"to":{"type":"array"}},"required":["k"]}}}`: `{
			"type":"object","required":["k"],"description":"Give at least: id, k; or k.",
			"properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"id":{},"to":{"type":"array","items":{}}},
			"$defs":{"b":{"properties":{"k":{"const":2},"to":{"type":"array","items":{}}},"required":["k"]}}}`,
		`{"type":"object","properties":{"a":{}},"allOf":[{"required":["a"]},{"$ref":"#"}]}`: `{"type":"object","properties":{"a":{}},"required":["a"]}`,
	} {
		assert.JSONEq(t, want, string(schema.AsParameters(json.RawMessage(original))), original)
	}
}
