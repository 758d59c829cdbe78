package evaluation

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/apptest"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/starter"
)

const gold = `{"id": "dose", "conversations": [{"from": "human", "value": "What dose?"}, ` +
	`{"from": "gpt", "value": "Action: calculator(\"70 * 7.5\")\nObservation: stale\nFinal Answer: 525"}]}` + "\n"

func TestOutputsThatWouldDoHarmAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	file := apptest.Save(t, "gold.jsonl", gold)
	inKB := runs.ReActRequest{Input: api.ReActInput{KB: filepath.Dir(apptest.Save(t, "kb/notes.md", ""))}}
	for want, req := range map[string]Request{
		"name the same file":           {Compare: true, Out: "a", Report: "./a"},
		"--report: gold.jsonl is an":   {Compare: true, File: file, Report: "gold.jsonl"},
		"kb/out would be inside --kb":  {ReActRequest: inKB, Out: "kb/out"},
		"kb/page would be inside --kb": {ReActRequest: inKB, Compare: true, Report: "kb/page"},
	} {
		err := req.checkOutputs()
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, starter.ErrInvalid, want)
	}
	assert.NoError(t, Request{ReActRequest: inKB, Compare: true, Out: "kb.jsonl"}.checkOutputs())
}

func TestRunIDIsThatOfEarlierReleasesUntilTheServerChanges(t *testing.T) {
	a, _ := apptest.New(t, "--model", "ollama/m")
	runID := func() string {
		trials, err := planTrials(t.Context(), a, Request{}, []dataset.Record{{Query: "q"}})
		require.NoError(t, err)
		return trials[0].Cases[0].Run
	}
	first := runID()
	assert.Equal(t, "eval-252a8d6ea0a27e6ada0bc37b", first, "with another id, every finished record is paid for again")

	t.Setenv(providers.Find("ollama").URLVariable, "http://elsewhere.invalid")
	assert.NotEqual(t, first, runID())
}

func TestReplayKeepsACopyOnlyOfWhatItWouldLose(t *testing.T) {
	a, notes := apptest.New(t)
	req := Request{File: apptest.Save(t, "gold.jsonl", gold), Out: outfile.Path(apptest.Save(t, "out", "my notes"))}
	for range 2 {
		replays, err := ReplayAll(t.Context(), a, req)
		require.NoError(t, err)
		assert.Equal(t, "525", replays.Lines[0].Steps[0].Observation)
		assert.Equal(t, 1.0, replays.ExactMatch)
	}
	assert.Equal(t, []string{"out held other contents, which are now in out.1"}, *notes)
}

func TestComparisonCountsFailuresAndSurvivesAPageThatCannotBeWritten(t *testing.T) {
	t.Chdir(t.TempDir())
	var outcome Outcome
	for _, answer := range []string{"wrong", "right"} {
		trial, err := eval.NewTrial([]dataset.Record{{Query: "a", Answer: "right"}, {Query: "b"}}, api.ReActInput{}, answer)
		require.NoError(t, err)
		trial.Cases[0].Result = &api.ReActResult{Completed: true, FinalAnswer: answer}
		outcome.Trials = append(outcome.Trials, trial)
	}
	comparison, err := outcome.Compare()
	require.NoError(t, err)
	assert.Equal(t, []int{1, 1, 1}, []int{comparison.Records, comparison.Failed, comparison.Difference.ExactMatch.Gained})
	page, err := comparison.Report.Contents()
	require.NoError(t, err)
	assert.Contains(t, string(page), "1 record whose run failed")

	outcome.req.Report = "absent/page.html"
	comparison, err = outcome.Compare()
	assert.ErrorContains(t, err, "nothing is lost")
	assert.Equal(t, 1, comparison.Records)
}
