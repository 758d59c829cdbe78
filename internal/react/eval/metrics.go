package eval

import (
	"cmp"
	"regexp"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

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
		s.ToolCall = true
		s.ToolExecution = first.ToolName != "" && !react.Failed(first.Observation)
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

var (
	// digits matches a run of digits with the commas and points inside it, which may be a number.
	digits = regexp.MustCompile(`\d+([.,]\d+)*|\B\.\d+`)
	number = regexp.MustCompile(`^(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$`)
)

// sameAnswer reports whether two answers differ only in case, space, closing punctuation and how
// their numbers are written. An empty answer matches nothing.
func sameAnswer(got, gold string) bool {
	got = normalise(got)
	return got != "" && got == normalise(gold)
}

func normalise(answer string) string {
	answer = cases.Fold().String(norm.NFC.String(answer))
	answer = strings.Join(strings.Fields(strings.ReplaceAll(answer, "−", "-")), " ")
	answer = strings.TrimRight(answer, " .,;:!?…。，；：！？")
	return digits.ReplaceAllStringFunc(answer, plainNumber)
}

// plainNumber works on the text, so that no two long numbers round to one. What is no number, such
// as the version 1.10.0 or the list 1,2, stays as it is.
func plainNumber(text string) string {
	if !number.MatchString(text) {
		return text
	}
	whole, fraction, _ := strings.Cut(strings.ReplaceAll(text, ",", ""), ".")
	whole = cmp.Or(strings.TrimLeft(whole, "0"), "0")
	return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), ".")
}
