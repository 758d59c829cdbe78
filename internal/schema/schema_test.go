package schema_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/schema"
)

func TestABadSchemaIsRefusedInOneLine(t *testing.T) {
	for source, want := range map[string]string{
		``:                                     "cannot be read",
		`{"properties":{"a":{"type":"text"}}}`: "$.properties.a.type: value must be one of",
		`{"required":"a"}`:                     "$.required: got string, want array",
		`{"pattern":"("}`:                      "$.pattern",
		`{"$ref":"#/$defs/gone"}`:              `"#/$defs/gone" not found`,
		`{"$ref":"other.json"}`:                `refers to "other.json"`,
		`[]`:                                   "got array",
	} {
		_, err := schema.Compile(json.RawMessage(source))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestNoReferenceIsLoaded(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was fetched") }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "a.json")
	require.NoError(t, os.WriteFile(file, []byte(integer), 0o600))
	for _, key := range []string{"$ref", "$schema"} {
		for _, target := range []string{server.URL, "file://" + file} {
			_, err := schema.Compile(fmt.Appendf(nil, `{%q:%q}`, key, target))
			assert.ErrorContains(t, err, "no file or URL is ever loaded")
		}
	}
}

func TestOneSchemaIsCompiledOnce(t *testing.T) {
	first := compile(t, strict)
	assert.Same(t, first, compile(t, strict))
}

func TestStringsAreCheckedAsPydanticDoes(t *testing.T) {
	for keyword, c := range map[string]struct{ good, bad []string }{
		`"format":"date"`: {[]string{"2024-02-29"}, []string{"2023-02-29", "May 5", "0000-01-01"}},
		`"format":"date-time"`: {
			[]string{"2024-05-31T14:30:00Z", "2024-05-31T14:30:00.123", "2024-05-31 14:30+0200", "2024-05-31"},
			[]string{"2024-05-31T25:00:00", "2024-13-01T00:00:00", "today"},
		},
		`"format":"time"`:                             {[]string{"14:30", "14:30:00+02:00"}, []string{"2 pm"}},
		`"format":"duration"`:                         {[]string{"P1DT2H", "-PT1.5S"}, []string{"P", "an hour"}},
		`"format":"email"`:                            {[]string{"zoë+a@bücher.example"}, []string{"a@b", "a b@c.example", "none"}},
		`"format":"uuid"`:                             {[]string{"123E4567-e89b-12d3-a456-426614174000", strings.Repeat("a", 32)}, []string{"123"}},
		`"format":"uri"`:                              {[]string{"https://example.com/é"}, []string{"example"}},
		`"format":"file-path"`:                        {good: []string{"anything"}},
		`"pattern":"^\\w+\\s[\\w-]+\\W$"`:             {[]string{"José\u00a0Ñu-ñez!"}, []string{"a bé", "a"}},
		`"pattern":"^(?!^[-+.]*$)[+-]?\\d*\\.?\\d*$"`: {[]string{"-1.50"}, []string{"-.", "1e"}},
	} {
		s := compile(t, "{"+keyword+"}")
		for _, value := range c.good {
			assert.NoError(t, s.Check([]byte(`"`+value+`"`)), keyword)
		}
		for _, value := range c.bad {
			assert.Error(t, s.Check([]byte(`"`+value+`"`)), "%s: %s", keyword, value)
		}
	}
}

func TestPatternsApplyToKeys(t *testing.T) {
	s := compile(t, `{"patternProperties":{"^n_":`+integer+`,"^(?!n_)":`+text+`}}`)
	assert.NoError(t, s.Check([]byte(`{"n_a":1,"b":"x"}`)))
	assert.ErrorContains(t, s.Check([]byte(`{"n_a":1,"b":2}`)), "$.b: got number, want string")
}

func TestAMismatchSaysWhereAndWhat(t *testing.T) {
	s := compile(t, `{"additionalProperties":false,"properties":{
		"age":{"anyOf":[{"type":"integer","maximum":2000},{"type":"null"}]},
		"list":`+numbers+`,
		"pet":{"oneOf":[
			{"properties":{"kind":{"const":"cat"}}},
			{"properties":{"kind":{"const":"dog"},"a b":{"type":"string"}},"required":["bark"]}]}}}`)
	for value, want := range map[string]string{
		`{"age":"x"}`:                    "$.age: got string, want integer or null",
		`{"age":12345.5e1}`:              "$.age: must be at most 2000",
		`{"z":1,"y":2}`:                  "$: additional properties 'y', 'z' not allowed",
		`{"pet":{"kind":"dog","a b":1}}`: `$.pet: missing property 'bark'; $.pet["a b"]: got number, want string`,
	} {
		assert.EqualError(t, s.Check([]byte(value)), "the JSON does not match the schema: "+want)
	}
	err := s.Check([]byte(`{"list":[` + strings.Repeat(`"x",`, 999) + `"x"]}`))
	assert.ErrorContains(t, err, "$.list[7]: got string, want integer; and 992 more")
}
