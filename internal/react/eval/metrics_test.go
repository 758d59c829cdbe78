package eval

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/dataset"
)

// The intervals are worked examples from Newcombe's papers of 1998, on single and on paired proportions.

func TestWilsonIntervalAgreesWithPublishedValues(t *testing.T) {
	assert.Equal(t, Interval{0.2553, 0.3662}, wilson(81, 263).rounded())
	assert.Equal(t, Interval{0.0624, 0.1605}, wilson(15, 148).rounded())
	assert.Equal(t, Interval{0, 0.1611}, wilson(0, 20).rounded())
	assert.Equal(t, Interval{0.8389, 1}, wilson(20, 20).rounded())
}

func TestPairedIntervalAgreesWithPublishedValues(t *testing.T) {
	assert.Equal(t, Interval{0.0569, 0.3404}, pairs{36, 12, 2, 0}.newcombe().rounded())
	assert.Equal(t, Interval{0.0562, 0.3292}, pairs{20, 12, 2, 16}.newcombe().rounded())
	assert.Equal(t, Interval{-0.3292, -0.0562}, pairs{20, 2, 12, 16}.newcombe().rounded())
}

func TestMcNemarIsTheTwoSidedSignTest(t *testing.T) {
	assert.InDelta(t, 2*(1+14+91)/16384.0, pairs{gained: 12, lost: 2}.mcNemar(), 1e-12)
	assert.InDelta(t, 2/32.0, pairs{both: 100, lost: 5}.mcNemar(), 1e-12)
	assert.Equal(t, 1.0, pairs{both: 9}.mcNemar())
	assert.Equal(t, 1.0, pairs{gained: 5000, lost: 5000}.mcNemar())
}

func TestAnswersMatchByValue(t *testing.T) {
	for _, same := range [][2]string{
		{"1,000", "1000.0"}, {"18.", "18"}, {".50", "0.5"}, {"−3", "-3"}, {"007", "7"}, {"0.0", "0"},
		{" The  dose is\n525.00 mg! ", "the dose is 525 MG"}, {"Straße", "STRASSE"}, {"é", "e\u0301"}, {"痛风。", "痛风"},
	} {
		assert.True(t, sameAnswer(same[0], same[1]), same)
	}
	for _, other := range [][2]string{
		{"", ""}, {".", "!"}, {"100", "1"}, {"-3", "3"}, {"1,5", "15"}, {"0,500", "500"}, {"1.5", "15"}, {"1.10.0", "1.1.0"}, {"1.05", "1.5"},
		{"18", "18 dollars"}, {"50%", "50"}, {"9007199254740993", "9007199254740992"},
	} {
		assert.False(t, sameAnswer(other[0], other[1]), other)
	}
}

func ran(answer string, calls ...string) *api.ReActResult {
	result := &api.ReActResult{Completed: answer != "", FinalAnswer: answer}
	if answer == "" {
		result.Error = "no answer"
	}
	for i := 0; i < len(calls); i += 2 {
		result.Steps = append(result.Steps, api.ReActStep{ToolName: calls[i], Observation: calls[i+1]})
	}
	return result
}

func TestScoreGoesByTheFirstCallAndTheAnswer(t *testing.T) {
	typed := dataset.Record{ToolType: "calculator", Actions: []string{`Action: retrieve_from_kb("x")`}, Answer: "4"}
	untyped := dataset.Record{Actions: typed.Actions, Answer: "4"}
	const y, n = true, false
	for name, c := range map[string]struct {
		record dataset.Record
		result *api.ReActResult
		want   Score
	}{
		"all right":                 {typed, ran("4.0", "calculator", "4"), Score{y, y, y, y, y, y}},
		"a guess":                   {typed, ran("4"), Score{n, n, n, y, y, y}},
		"the first call fails":      {typed, ran("5", "calculator", "Error executing calculator: x", "calculator", "5"), Score{y, n, y, y, y, n}},
		"an unknown tool":           {typed, ran("", "abacus", "Error: Unknown tool 'abacus'"), Score{y, n, n, n, n, n}},
		"the gold action decides":   {untyped, ran("", "retrieve_from_kb", "hit"), Score{y, y, y, n, n, n}},
		"gold calls no tool either": {dataset.Record{Answer: "4"}, ran("4"), Score{n, n, y, y, y, y}},
		"there is no gold":          {dataset.Record{}, ran("4"), Score{n, n, n, y, y, n}},
	} {
		assert.Equal(t, c.want, score(c.record, *c.result), name)
	}
}

func TestComparisonPairsOnlyRecordsThatBothModelsFinished(t *testing.T) {
	trial := func(results ...*api.ReActResult) *Trial {
		trial := new(Trial)
		for _, result := range results {
			trial.Cases = append(trial.Cases, &Case{Record: dataset.Record{Answer: "4"}, Result: result})
		}
		return trial
	}
	right, wrong := ran("4"), ran("5")
	base := trial(right, wrong, wrong, right, nil, right)
	c := Compare(base, trial(right, right, right, wrong, right, nil))

	assert.Equal(t, 0.6, base.Summary().ExactMatch)
	assert.Equal(t, 4, c.Records)
	assert.Equal(t, 0.5, c.Base.ExactMatch)
	assert.Equal(t, 0.75, c.Adapter.ExactMatch)
	assert.Equal(t, Interval{0.15, 0.85}, c.Base.Intervals.ExactMatch)
	d := c.Difference.ExactMatch
	assert.Equal(t, []any{0.25, 2, 1}, []any{d.Change, d.Gained, d.Lost})
}
