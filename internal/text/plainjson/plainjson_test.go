package plainjson_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

func TestMarkupIsLeftAsItIs(t *testing.T) {
	data, err := plainjson.Marshal([]any{"a < b\n", json.RawMessage(`"<p>&"`)})
	require.NoError(t, err)
	assert.Equal(t, `["a < b\n","<p>&"]`, string(data))
	assert.Equal(t, `key:"\"&\""`, string(plainjson.AppendString([]byte("key:"), `"&"`)))
}

func TestWhatJSONCannotHoldGivesNoText(t *testing.T) {
	data, err := plainjson.Marshal([]any{1, math.NaN()})
	require.Error(t, err)
	assert.Empty(t, data)
}
