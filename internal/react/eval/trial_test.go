package eval

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/text/outfile"
)

// plan makes a record of each letter.
func plan(t *testing.T, queries string, settings api.ReActInput, fingerprint string) *Trial {
	t.Helper()
	var records []dataset.Record
	for _, query := range queries {
		records = append(records, dataset.Record{ID: json.RawMessage("1"), Query: string(query), SystemPrompt: "own"})
	}
	trial, err := NewTrial(records, settings, fingerprint)
	require.NoError(t, err)
	return trial
}

func TestRunIDChangesWithAllThatDecidesAResultAndNothingElse(t *testing.T) {
	settings := api.ReActInput{Model: "openai/a"}
	first := plan(t, "aab", settings, "").Cases
	assert.Equal(t, api.ReActInput{Query: "a", SystemPrompt: "own", Model: "openai/a", Purpose: "eval"}, first[0].Input)
	assert.Equal(t, first[2].Run, plan(t, "b", settings, "").Cases[0].Run, "its place does not count")

	ids := map[string]bool{first[0].Run: true, first[1].Run: true, first[2].Run: true, plan(t, "a", settings, "retrained").Cases[0].Run: true}
	for _, other := range []api.ReActInput{
		{Model: "openai/b"}, {Model: "openai/a", MaxSteps: 2}, {Model: "openai/a", SystemPrompt: "given"}, {Model: "openai/a", KB: "other"},
	} {
		ids[plan(t, "a", other, "").Cases[0].Run] = true
	}
	assert.Len(t, ids, 8)
}

// run fails each x, and stops at a question mark.
func run(t *testing.T, trial *Trial) (asked string, open []*Case, err error) {
	t.Helper()
	open, err = Runner{
		Concurrency: 1,
		Ended:       func(*Case) error { return nil },
		Ask: func(_ context.Context, c *Case) (api.ReActResult, error) {
			asked += c.Input.Query
			switch c.Input.Query {
			case "x":
				return api.ReActResult{}, Failure{errors.New("too long")}
			case "?":
				return api.ReActResult{}, errors.New("no engine")
			}
			return *ran("4"), nil
		},
	}.Run(t.Context(), trial)
	return asked, open, err
}

func TestScatteredFailuresStopNothing(t *testing.T) {
	trial := plan(t, "xxxxaxxxxb", api.ReActInput{}, "")
	_, _, err := run(t, trial)
	require.NoError(t, err)
	assert.Equal(t, api.Tally{Rows: 10, Completed: 2, Failed: 8}, trial.Tally())
	assert.Equal(t, 1.0, trial.Summary().Completion)
}

func TestFailuresInARowStopATrialButNotTheNext(t *testing.T) {
	asked, _, err := run(t, plan(t, "xxxxxab", api.ReActInput{}, ""))
	assert.EqualError(t, err, "5 records in a row failed: too long")
	assert.Equal(t, "xxxxx", asked)

	next := plan(t, "xxxxxab", api.ReActInput{}, "")
	for _, c := range next.Cases[:5] {
		c.FailedBefore = true
	}
	asked, _, err = run(t, next)
	require.NoError(t, err)
	assert.Equal(t, "abxxxxx", asked)
}

func TestUnseenEndStopsATrialAndIsNoFailure(t *testing.T) {
	trial := plan(t, "a?b", api.ReActInput{}, "")
	_, open, err := run(t, trial)
	assert.EqualError(t, err, "no engine")
	assert.Equal(t, trial.Cases[1:2], open)
	assert.Equal(t, api.Tally{Rows: 3, Completed: 1}, trial.Tally())
}

func TestLinesAreAdoptedWhereverACrashCutThem(t *testing.T) {
	before := plan(t, "axb", api.ReActInput{}, "")
	_, _, err := run(t, before)
	require.NoError(t, err)
	var lines strings.Builder
	for _, c := range before.Cases {
		require.NoError(t, json.NewEncoder(&lines).Encode(c.Line()))
	}
	for cut := range lines.Len() {
		_, err := Adopt([]byte(lines.String()[:cut]), nil)
		require.NoError(t, err, cut)
	}

	after := plan(t, "ax", api.ReActInput{}, "")
	others, err := Adopt([]byte(lines.String()), after.Cases)
	require.NoError(t, err)
	assert.Equal(t, 1, others)
	assert.Equal(t, before.Cases[0].Result, after.Cases[0].Result)
	assert.Nil(t, after.Cases[1].Result)

	_, err = Adopt([]byte(lines.String()+"my notes\n"), nil)
	assert.ErrorIs(t, err, ErrForeign)
}

func TestLogGrowsAsCasesEndAndIsPutInOrderAtTheClose(t *testing.T) {
	path := outfile.Path(filepath.Join(t.TempDir(), "out.jsonl"))
	queries := func() (all string) {
		data, err := path.Contents()
		require.NoError(t, err)
		for text := range bytes.Lines(data) {
			var line Line
			require.NoError(t, json.Unmarshal(text, &line))
			all += line.Query
		}
		return all
	}
	trial := plan(t, "abc", api.ReActInput{}, "")
	log, err := OpenLog(path, trial.Cases)
	require.NoError(t, err)
	aside, err := log.Begin()
	require.NoError(t, err)
	assert.Empty(t, aside)
	for _, c := range []*Case{trial.Cases[2], trial.Cases[0]} {
		c.Result = ran("4")
		require.NoError(t, log.Add(c))
	}
	assert.Equal(t, "ca", queries())
	require.NoError(t, log.Close())
	assert.Equal(t, "ac", queries())

	log, err = OpenLog(path, plan(t, "bc", api.ReActInput{}, "").Cases)
	require.NoError(t, err)
	aside, err = log.Begin()
	require.NoError(t, err)
	require.NoError(t, log.Close())
	assert.Equal(t, "c", queries())
	assert.FileExists(t, aside, "it keeps the result of a")
}

func TestFingerprintSeesNewWeightsOfTheSameSizeAndIgnoresLogs(t *testing.T) {
	dir, baseOnly := t.TempDir(), false
	after := func(name, contents string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o600))
		sum, err := Fingerprint(baseOnly, dir)
		require.NoError(t, err)
		return sum
	}
	first := after("adapter_model.safetensors", "one")
	assert.Equal(t, first, after("runs.jsonl", "{}"))
	assert.NotEqual(t, first, after("adapter_model.safetensors", "two"))
	assert.Equal(t, first, after("adapter_model.safetensors", "one"))
	assert.NotEqual(t, first, after("adapter_config.json", "{}"))

	baseOnly = true
	assert.Equal(t, after("adapter_model.safetensors", "one"), after("adapter_model.safetensors", "two"))
	assert.Equal(t, after("adapter_config.json", "[1, 2]"), after("adapter_config.json", "[2, 1]"))
}
