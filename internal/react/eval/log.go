package eval

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/plainjson"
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
	// ToolType and GoldAnswer are what the run was scored against.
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

// Log keeps a file with a line for each case that has ended. Lines are added as their cases end, so that
// the file can be watched, and are put in the records' order at the close.
type Log struct {
	path  outfile.Path
	cases []*Case
	// hasOthers means that the file has results which are no case's.
	hasOthers bool
	begun     bool
	file      *os.File // nil for a pipe or a device, which is written only at the close
}

// OpenLog gives the cases the results that the file has for them, and changes nothing in it yet. With an
// empty path, the log keeps nothing.
func OpenLog(path outfile.Path, cases []*Case) (*Log, error) {
	lines, err := path.Contents()
	if err != nil {
		return nil, err
	}
	others, err := Adopt(lines, cases)
	return &Log{path: path, cases: cases, hasOthers: others > 0}, err
}

// Begin leaves the file with the lines of the cases that have ended, and no other. If it had other results,
// Begin first copies it, and returns the name of the copy.
func (l *Log) Begin() (aside string, err error) {
	l.begun = l.path.Named()
	if !l.begun || l.path.Stream() {
		return "", nil
	}
	if l.hasOthers {
		aside, err = l.path.SetAside()
		if err != nil {
			return "", err
		}
	}
	if err := l.rewrite(); err != nil {
		return aside, err
	}
	l.file, err = l.path.Append()
	return aside, err
}

// Add appends the line of a case that has just ended.
func (l *Log) Add(c *Case) error {
	if l.file == nil {
		return nil
	}
	return plainjson.WriteLine(l.file, c.Line())
}

// Close writes the whole file again, in order, if the log has begun.
func (l *Log) Close() error {
	switch {
	case l.file != nil:
		return errors.Join(l.file.Close(), l.rewrite())
	case l.begun && l.path.Stream():
		return l.rewrite()
	}
	return nil
}

func (l *Log) rewrite() error {
	var lines []Line
	for _, c := range l.cases {
		if c.Result != nil || c.Failure != nil {
			lines = append(lines, c.Line())
		}
	}
	if err := l.path.Write(func(w io.Writer) error { return plainjson.WriteLines(w, lines) }); err != nil {
		return fmt.Errorf("write %s: %w", l.path, err)
	}
	return nil
}
