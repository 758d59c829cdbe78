// Package eval measures a model on recorded ReAct trajectories: it runs each record once, scores the
// runs, and compares two models. It prints nothing, and knows nothing of how a run is made.
package eval

import (
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/react/dataset"
)

// Metrics has a T for each metric.
type Metrics[T any] struct {
	ToolCall      T `json:"tool_call_rate"`
	ToolExecution T `json:"tool_execution_success_rate"`
	ToolChoice    T `json:"tool_choice_accuracy"`
	Completion    T `json:"completion_rate"`
	NoError       T `json:"no_error_rate"`
	ExactMatch    T `json:"exact_match"`
}

// Names are the metrics' JSON keys, in the order of [Metrics.List].
var Names = [...]string{"tool_call_rate", "tool_execution_success_rate", "tool_choice_accuracy", "completion_rate", "no_error_rate", "exact_match"}

// List returns the values in order.
func (m Metrics[T]) List() [len(Names)]T {
	return [...]T{m.ToolCall, m.ToolExecution, m.ToolChoice, m.Completion, m.NoError, m.ExactMatch}
}

// each makes the value of each metric from its place in [Names].
func each[T any](value func(metric int) T) Metrics[T] {
	return Metrics[T]{value(0), value(1), value(2), value(3), value(4), value(5)}
}

// Score says which metrics one run meets.
type Score = Metrics[bool]

func score(record dataset.Record, result api.ReActResult) Score {
	s := Score{
		// Where the gold trajectory answers with no tool, calling none is the right choice.
		ToolChoice: record.Tool() == "" && record.Answer != "" && result.Completed,
		Completion: result.Completed,
		NoError:    result.Error == "",
		ExactMatch: result.Completed && sameAnswer(result.FinalAnswer, record.Answer),
	}
	if len(result.Steps) > 0 {
		first := result.Steps[0]
		s.ToolCall, s.ToolExecution = true, first.ToolName != "" && !react.Failed(first.Observation)
		s.ToolChoice = first.ToolName != "" && strings.EqualFold(first.ToolName, record.Tool())
	}
	return s
}

// ScoreReplay scores a record's own trajectory. It has an error where a model's would: at a line
// that cannot be parsed, or with no final answer.
func ScoreReplay(record dataset.Record, replay dataset.Replay) Score {
	result := api.ReActResult{Completed: replay.Completed, FinalAnswer: replay.FinalAnswer}
	parsed := true
	for _, step := range replay.Steps {
		made := api.ReActStep{Observation: step.Observation}
		if step.ToolName != nil {
			made.ToolName = *step.ToolName
		} else {
			parsed = false
		}
		result.Steps = append(result.Steps, made)
	}
	s := score(record, result)
	s.NoError = parsed && replay.Completed
	return s
}

// Summary is the share of records that meet each metric.
type Summary struct {
	Metrics[float64]
	// Records counts those that were scored.
	Records   int               `json:"records"`
	Intervals Metrics[Interval] `json:"confidence_intervals"`
}

// Summarise sums scores up.
func Summarise(scores []Score) Summary {
	var hits [len(Names)]int
	for _, s := range scores {
		for metric, met := range s.List() {
			if met {
				hits[metric]++
			}
		}
	}
	return Summary{
		Metrics:   each(func(metric int) float64 { return share(hits[metric], len(scores)) }),
		Records:   len(scores),
		Intervals: each(func(metric int) Interval { return wilson(hits[metric], len(scores)).rounded() }),
	}
}
