package openapi

import (
	"encoding/json"
	"net/url"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	base struct {
		ID   int `json:"id"`
		Name int `json:"name"`
	}
	node struct {
		base
		Name    string    `json:"name,omitempty"`
		Next    *node     `json:"next"`
		At      time.Time `json:"at,omitempty"` //nolint:modernize // It is written all the same.
		Hidden  string    `json:"-"`
		Unnamed []written `json:",omitempty"`
	}
	written struct {
		Text string `json:"text"`
	}
	own      string
	userinfo struct{}
)

func (*written) UnmarshalJSON([]byte) error { return nil }
func (own) MarshalJSON() ([]byte, error)    { return []byte("1"), nil }

func TestAStructIsDescribedAsJSONWritesIt(t *testing.T) {
	var s Schemas
	assert.Equal(t, Object{"$ref": "#/components/schemas/Node"}, s.Of(&node{}))
	components, err := json.Marshal(s.Components)
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"Node": {"type": "object", "required": ["id", "next", "at"], "properties": {
			"id": {"type": "integer", "format": "int64"},
			"name": {"type": "string"},
			"next": {"anyOf": [{"$ref": "#/components/schemas/Node"}, {"type": "null"}]},
			"at": {"type": "string", "format": "date-time"},
			"Unnamed": {"type": "array", "items": {"$ref": "#/components/schemas/Written"}}}},
		"Written": {"type": "object", "additionalProperties": false, "properties": {"text": {"type": "string"}}}}`, string(components))
	assert.Empty(t, s.Faults)
}

func TestTwoTypesOfOneNameGetTwoComponents(t *testing.T) {
	var s Schemas
	assert.Equal(t, "#/components/schemas/Userinfo", s.Of(userinfo{})["$ref"])
	assert.Equal(t, "#/components/schemas/UrlUserinfo", s.Of(url.Userinfo{})["$ref"])
}

func TestATypeThatWritesItsOwnJSONMustBeDescribed(t *testing.T) {
	var s Schemas
	s.Of(own(""))
	assert.Len(t, s.Faults, 1)

	s = Schemas{Custom: map[reflect.Type]func() Object{reflect.TypeFor[own](): func() Object { return Object{"const": 1} }}}
	assert.Equal(t, Object{"const": 1}, s.Of(own("")))
	assert.Empty(t, s.Faults)
}
