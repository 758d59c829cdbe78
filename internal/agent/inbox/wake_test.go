package inbox_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestWakeAndInputSurviveJSON(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		wake := api.Wake{Interrupt: rapid.Bool().Draw(t, "interrupt")}
		if rapid.Bool().Draw(t, "is a prompt") {
			wake.Turn = &api.TurnInput{
				Prompt:     rapid.String().Draw(t, "prompt"),
				MaxSteps:   rapid.IntMin(0).Draw(t, "steps"),
				CellBudget: api.Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, "budget")),
			}
		} else {
			wake.Text = rapid.String().Draw(t, "text")
		}
		data, err := json.Marshal(wake)
		require.NoError(t, err)
		assert.Equal(t, wake, inbox.ParseWake(data))
	})
}

func TestParseWakeLosesNothing(t *testing.T) {
	for payload, want := range map[string]api.Wake{
		``:                                  {},
		`{"interrupt": true}`:               {Interrupt: true},
		`false`:                             {Text: "false"},
		`{"Text": "a"}`:                     {Text: `{"Text": "a"}`},
		`{"text": "a", "interrupt": "yes"}`: {Text: `{"text": "a", "interrupt": "yes"}`},
		`{"alert": 7, "interrupt": true}`:   {Text: `{"alert": 7, "interrupt": true}`, Interrupt: true},
		`{"turn_input": {"bad": 1}}`:        {Text: `{"turn_input": {"bad": 1}}`},
		`{"text": "a", "text_blob": "b"}`:   {Text: `{"text": "a", "text_blob": "b"}`},
	} {
		assert.Equal(t, want, inbox.ParseWake([]byte(payload)), payload)
	}
}
