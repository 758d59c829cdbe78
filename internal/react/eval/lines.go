package eval

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
)

// ErrForeign means that a file is not the lines of an evaluation.
var ErrForeign = errors.New("it holds something other than an evaluation's lines")

// lineStart is how each line begins, even one that a crash cut short.
const lineStart = `{"run":"` + defaults.EvalPurpose + "-"

// Line is a case that has ended, as a line of JSON.
type Line struct {
	Run   string          `json:"run"`
	ID    json.RawMessage `json:"id"`
	Model string          `json:"model"`
	Query string          `json:"query"`
	// ToolType and GoldAnswer are what the run was held to.
	ToolType   string `json:"tool_type"`
	GoldAnswer string `json:"gold_answer"`
	*api.ReActResult
	Scores *Score `json:"scores,omitempty"`
	// Failure stands in place of the result and the scores.
	Failure string `json:"failure,omitempty"`
}

// Line describes a case that has a result or a failure.
func (c *Case) Line() Line {
	line := Line{
		Run: c.Run, ID: c.Record.ID, Model: c.trial.Model, Query: c.Record.Query,
		ToolType: c.Record.Tool(), GoldAnswer: c.Record.Answer, ReActResult: c.Result,
	}
	if c.Result != nil {
		line.Scores = new(c.Score())
	} else {
		line.Failure = c.Failure.Error()
	}
	return line
}

// Adopt gives each case the result that an earlier command's lines have for its run. It counts the
// lines whose results are no case's. Its only error is [ErrForeign].
func Adopt(lines []byte, cases []*Case) (others int, _ error) {
	byRun := make(map[string]*Case, len(cases))
	for _, c := range cases {
		byRun[c.Run] = c
	}
	for text := range bytes.Lines(lines) {
		var line Line
		switch start := []byte(lineStart); {
		case len(bytes.TrimSpace(text)) == 0:
		case !bytes.HasPrefix(text, start) && !bytes.HasPrefix(start, text):
			return 0, ErrForeign
		case json.Unmarshal(text, &line) != nil, line.Scores == nil, line.ReActResult == nil: // cut short, or a failure
		case byRun[line.Run] == nil:
			others++
		default:
			byRun[line.Run].Result = line.ReActResult
		}
	}
	return others, nil
}
