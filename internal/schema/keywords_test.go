package schema_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/schema"
)

func TestAKeyThatIsNoKeywordIsRefusedByName(t *testing.T) {
	for source, want := range map[string]string{
		`{"Type":"object","Required":["a"]}`:                     `"Required" (write "required"), "Type" (write "type")`,
		`{"properties":{"a":{"items":{"max_length":3}}}}`:        `"max_length" (write "maxLength")`,
		`{"$defs":{"a":{"anyOf":[{"requried":["a"]}]}}}`:         `"requried" (check its spelling`,
		`{"propertyNames":{"Pattern":"^a"}}`:                     `"Pattern"`,
		`{"type":"object","id":{"type":"integer"}}`:              `"id"`,
		`{"name":"answer","schema":{"type":"object"}}`:           `"schema" (give the schema alone`,
		`{"properties":{"a":{"type":"string","Nullable":true}}}`: `"Nullable" (write "nullable")`,
	} {
		assert.ErrorContains(t, schema.Validate(json.RawMessage(source)), want)
	}
	for _, source := range []string{
		`{"properties":{"Type":{"type":"string","x-order":1,"example":"a"}},"default":{"Type":"a"},"enum":[{"Any":1}]}`,
		`{"$ref":"#/components/schemas/A","components":{"schemas":{"A":{"type":"string"}}}}`,
		`{"$schema":"http://json-schema.org/draft-04/schema#","id":"a","dependencies":{"a":["b"]}}`,
	} {
		assert.NoError(t, schema.Validate(json.RawMessage(source)))
	}
}

func TestTheBoundsThatPydanticWritesAreEnforced(t *testing.T) {
	const source = `{"properties":{"le":{"type":"integer","gt":0,"le":9}}}`
	assert.NoError(t, schema.Validate(json.RawMessage(source)))
	assert.JSONEq(t, `{"properties":{"le":{"type":"integer","exclusiveMinimum":0,"maximum":9}}}`, string(schema.Standard(json.RawMessage(source))))
	assert.ErrorContains(t, schema.Validate(json.RawMessage(`{"format":"date","ge":"2020-01-01"}`)), `"ge"`)
}

func TestNullableLetsNullFitAndNothingElse(t *testing.T) {
	for _, property := range []string{
		`"type":"string"`, `"type":["string","boolean"]`, `"type":"string","enum":["a"]`, `"const":"a"`,
		`"$ref":"#/$defs/word"`, `"type":"string","allOf":[{"$ref":"#/$defs/word"}]`, `"anyOf":[{"type":"string"}]`,
	} {
		with := func(nullable string) *schema.Schema {
			return compile(t, `{"$defs":{"word":{"type":"string"}},"properties":{"nullable":{`+property+`,"nullable":`+nullable+`}}}`)
		}
		assert.NoError(t, with("true").Check([]byte(`{"nullable":null}`)), property)
		assert.NoError(t, with("true").Check([]byte(`{"nullable":"a"}`)), property)
		assert.Error(t, with("true").Check([]byte(`{"nullable":1}`)), property)
		assert.Error(t, with("false").Check([]byte(`{"nullable":null}`)), property)
	}
}
