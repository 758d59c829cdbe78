package api_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
)

func TestAContextIsTheSameHoweverItIsWritten(t *testing.T) {
	for written, want := range map[string]api.Context{
		`{"name": "Ana D\u00edaz\n", "id": "<7>"}`: api.NewContext(map[string]string{"id": "<7>", "name": "Ana Díaz\n"}),
		`{ }`:  api.NoContext,
		`null`: "",
	} {
		var in, again api.TurnInput
		require.NoError(t, json.Unmarshal([]byte(`{"context": `+written+`}`), &in))
		sent, err := json.Marshal(in)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(sent, &again))
		assert.Equal(t, []api.Context{want, want}, []api.Context{in.Context, again.Context})
	}
	assert.Equal(t, `id=7 name="Ana Díaz\n"`, api.NewContext(map[string]string{"name": "Ana Díaz\n", "id": "7"}).String())
}

func TestEveryInputRefusesABadContextAndQuotesNoValue(t *testing.T) {
	for written, want := range map[string]string{
		`"customer=4242"`:                                  "want an object of strings",
		`{"customer": 4242}`:                               `"customer": want a string`,
		`{"customer": null}`:                               `"customer": want a string`,
		`{"a b": "4242"}`:                                  "cannot be a key",
		`{"customer": "4242\ud800"}`:                       "not valid UTF-8",
		`{"a": "4242` + strings.Repeat("x", 16<<10) + `"}`: "over the limit of 16384",
	} {
		for rest, in := range map[string]any{`"prompt": "p"`: new(api.TurnInput), `"name": "n"`: new(api.BatchInput), `"query": "q"`: new(api.ReActInput)} {
			err := json.Unmarshal([]byte(`{`+rest+`, "context": `+written+`}`), in)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "4242")
		}
	}
}
