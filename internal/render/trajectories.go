package render

import (
	"io"
	"strconv"
	"time"

	"github.com/dormouse/dormouse/store"
)

var (
	queryLane  = lane{label: "query", gutter: ">", margin: blue, text: bold, apart: true}
	modelLane  = lane{label: "model", gutter: "│", margin: cyan}
	answerLane = lane{label: "answer", gutter: "┃", margin: green, text: bold, apart: true}
)

// Trajectory writes a ReAct run: each action as it went back to the model, and how the run ended.
func Trajectory(w io.Writer, run store.Trajectory) error {
	stream := NewStream(w)
	stream.page.show(queryLane, run.Input.Query)
	for _, step := range run.Result.Steps {
		stream.page.show(modelLane, step.ActionPrefix)
		stream.page.show(resultLane, step.Observation)
	}
	if run.Generations > len(run.Result.Steps) {
		stream.page.show(modelLane, run.Result.LastGeneration)
	}
	stream.page.show(answerLane, run.Result.FinalAnswer)
	stream.page.show(warningLane, run.Result.Error)
	return stream.Close()
}

// Trajectories writes a table of ReAct runs, with times as seen from now.
func Trajectories(w io.Writer, runs []store.Trajectory, now time.Time) {
	rows := [][]cell{heading("ID", "STATUS", "STEP", "MODEL", "TOKENS", "UPDATED", "QUERY", "ANSWER")}
	for _, run := range runs {
		answer := cell{"-", dim}
		if run.Result.Completed {
			answer = cell{Line(run.Result.FinalAnswer, 20), plain}
		}
		rows = append(rows, []cell{
			{Line(run.ID, 0), bold},
			{Line(string(run.Status), 0), statusStyles[run.Status]},
			{strconv.Itoa(run.Generations), plain},
			{Line(run.Input.Model, 40), plain},
			{totalTokens(run.Usage), plain},
			{relative(run.UpdatedAt, now), plain},
			{Line(run.Input.Query, 30), plain},
			answer,
		})
	}
	writeTable(w, rows)
}
