package render

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var now = time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)

// assertGolden compares got with a file that reads like the terminal. ESC is written as \e there.
func assertGolden(t *testing.T, name, got string) {
	t.Helper()
	got = strings.ReplaceAll(got, "\x1b", `\e`)
	path := filepath.Join("testdata", name+".golden")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), got)
}

func usage(in, out int64, requests, unreported int) api.Usage {
	return api.Usage{Tokens: api.Tokens{InputTokens: in, OutputTokens: out}, Requests: requests, Unreported: unreported}
}

func TestSessionsLineUp(t *testing.T) {
	session := func(name string, state api.State, u api.Usage, age time.Duration) store.Session {
		return store.Session{Name: name, Profile: store.Profile{Model: "ollama/qwen3"}, State: state, Usage: u, UpdatedAt: now.Add(-age)}
	}
	asleep := func(reason string, until time.Time) api.State {
		return api.State{Status: api.StatusYielded, Step: 2, Reason: reason, WakeAt: until}
	}
	var out strings.Builder
	Sessions(&out, []store.Session{
		session("alice", api.State{Status: api.StatusRunning, Step: 1}, api.Usage{}, 0),
		session("build", asleep("the build to finish", now.Add(5*time.Minute)), usage(1200, 34, 2, 0), 12*time.Second),
		session("眠り鼠", asleep("an answer", time.Time{}), usage(0, 0, 2, 2), 3*time.Hour),
		session("late", asleep(strings.Repeat("very ", 20), now.Add(-time.Hour)), usage(900, 9, 3, 1), 26*time.Hour),
		session("odd\x1b[2J\n!", api.State{Status: api.StatusFailed, Step: 112, Reason: "a bad key"}, usage(2e6, 5, 112, 0), 240*time.Hour),
	}, nil, now)
	assertGolden(t, "sessions", out.String())
}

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
		Summary(&out, result)
		assert.Equal(t, want+"\n", out.String())
	}
}

func TestChecksShowTheirMends(t *testing.T) {
	var out strings.Builder
	Checks(&out, []Check{
		{Name: "python", Status: CheckOK, Detail: "3.12.4 at /usr/bin/python3"},
		{Name: "engine", Status: CheckWarn, Detail: "not running", Mend: "start one with: dormouse serve"},
		{Name: "model", Status: CheckFail, Detail: "the server said:\nno such model", Mend: "name one with --model"},
	})
	assertGolden(t, "checks", out.String())
}

func TestNoteIsOneLine(t *testing.T) {
	var out strings.Builder
	Note(&out, "following %s", "a\nb\a")
	assert.Equal(t, "following a b␇\n", out.String())
}

func TestJSONEscapesControlCodesAndNothingElse(t *testing.T) {
	var out strings.Builder
	text := "<é> & 鼠 \\u003c \x1b\x7f\u009b\u202e"
	require.NoError(t, JSON(&out, store.Event{ID: "e", At: now, Body: store.UserMessage{Text: text}}))
	//nolint:testifylint // JSONEq would not see how the text is escaped.
	assert.Equal(t, `{
  "id": "e",
  "seq": 0,
  "at": "2026-03-01T09:30:00Z",
  "type": "user_message",
  "text": "<é> & 鼠 \\u003c \u001b\u007f\u009b\u202e",
  "source": ""
}
`, out.String())
}

func TestJSONWritesNothingOfWhatItCannotEncode(t *testing.T) {
	var out strings.Builder
	assert.Error(t, JSON(&out, []any{1, func() {}}))
	assert.Empty(t, out.String())
}
