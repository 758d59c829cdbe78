package render

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func TestSummaryIsOneHonestLine(t *testing.T) {
	for want, result := range map[string]api.TurnResult{
		"completed · 3 steps · 1,204 tokens in, 88 out": {Status: api.StatusCompleted, Steps: 3, Usage: usage(1204, 88, 3, 0)},
		"completed · 1 step · tokens not reported":      {Status: api.StatusCompleted, Steps: 1, Usage: usage(0, 0, 1, 1)},
		"cancelled · 0 steps":                           {Status: api.StatusCancelled},

		"failed · 2 steps · 9 tokens in, 1 out (1 request not reported)":    {Status: api.StatusFailed, Steps: 2, Usage: usage(9, 1, 2, 1)},
		"exhausted · 25 steps · to go on: dormouse run --session alice":     {Session: "alice", Status: api.StatusExhausted, Steps: 25},
		"timeout · 1 step · to go on: dormouse run --session 'my $session'": {Session: "my $session", Status: api.StatusTimeout, Steps: 1},
	} {
		var out strings.Builder
		summary(&out, result)
		assert.Equal(t, want+"\n", out.String())
	}
}

func TestSummaryNamesTheFirstFilesSafely(t *testing.T) {
	var out strings.Builder
	summary(&out, api.TurnResult{Status: api.StatusCompleted, Steps: 2, Files: []string{"a.csv", "b c", "\x1b[2J\n", "d/e", "f", "g", "h"}})
	assert.Equal(t, `completed · 2 steps · wrote a.csv, 'b c', $'\033[2J\012', d/e, f and 2 more`+"\n", out.String())
}

func TestAPipeGetsOnlyTheResultAndAnErrorSaysHowToGoOn(t *testing.T) {
	completed := api.TurnResult{Session: "alice", Status: api.StatusCompleted}
	with := func(change func(*api.TurnResult)) api.TurnResult {
		result := completed
		change(&result)
		return result
	}
	for name, tt := range map[string]struct {
		speech, stdout, err string
		result              api.TurnResult
		failure             error
		wantsOutput         bool
	}{
		"speech":    {speech: "hi\a", result: completed, stdout: "hi␇\n"},
		"notes":     {result: with(func(r *api.TurnResult) { r.Notes = "hm" }), stdout: "The agent said nothing. Its notes (scratchpad, not speech):\nhm\n"},
		"output":    {result: with(func(r *api.TurnResult) { r.Notes, r.Output = "hm", []byte("7") }), stdout: "7\n", wantsOutput: true},
		"no output": {result: completed, wantsOutput: true, err: "runtime.finish"},
		"no steps":  {result: with(func(r *api.TurnResult) { r.Status = api.StatusExhausted }), err: "--max-steps"},
		"lost":      {result: completed, failure: errors.New("hung up"), err: "hung up; nothing is lost: `dormouse follow alice`"},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout strings.Builder
			turn := NewTurn(&stdout, io.Discard, false)
			turn.WantsOutput = tt.wantsOutput
			turn.Show(starter.Update{Event: &store.Event{Body: store.Speech{Text: "not yet", Status: store.SpeechHeld}}})
			if tt.speech != "" {
				turn.Show(starter.Update{Event: &store.Event{Body: store.Speech{Text: tt.speech, Status: store.SpeechConfirmed}}})
			}
			if err := turn.Finish(tt.result, tt.failure); tt.err == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tt.err)
			}
			assert.Equal(t, tt.stdout, stdout.String())
		})
	}
}
