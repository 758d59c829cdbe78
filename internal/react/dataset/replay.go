package dataset

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/dormouse/dormouse/internal/react/syntax"
)

const (
	unknownTool = "unknown"
	unparsable  = "Error: could not parse action"
)

// Tools runs a call. A tool's failure is an observation too.
type Tools interface {
	Run(ctx context.Context, call syntax.Call) (observation string)
}

// Replay is a recorded trajectory with today's observations.
type Replay struct {
	Query       string `json:"query"`
	ToolType    string `json:"tool_type"`
	Steps       []Step `json:"steps"`
	FinalAnswer string `json:"final_answer"`
	// Completed means that the trajectory has a final answer.
	Completed bool `json:"completed"`
}

// Step is an Action line, and what its tool gave.
type Step struct {
	Step   int    `json:"step"`
	Action string `json:"action"`
	// ToolName and ToolArgs are null for a line that cannot be parsed.
	ToolName    *string         `json:"tool_name"`
	ToolArgs    json.RawMessage `json:"tool_args"`
	Observation string          `json:"observation"`
}

// Replay runs each of the record's actions.
func (r Record) Replay(ctx context.Context, tools Tools) Replay {
	steps := make([]Step, len(r.Actions))
	for i, line := range r.Actions {
		steps[i] = Step{Step: i + 1, Action: line, Observation: unparsable}
		if call, ok := syntax.ParseAction(line); ok {
			steps[i].ToolName, steps[i].ToolArgs = &call.Name, call.Args
			steps[i].Observation = tools.Run(ctx, call)
		}
	}
	return Replay{Query: r.Query, ToolType: cmp.Or(r.ToolType, unknownTool), Steps: steps, FinalAnswer: r.Answer, Completed: r.Answer != ""}
}

// Tool is the one that a model should call first: the record's tool type, or else that of its first
// action. It is "" if the record names none.
func (r Record) Tool() string {
	if r.ToolType != "" || len(r.Actions) == 0 {
		return r.ToolType
	}
	call, _ := syntax.ParseAction(r.Actions[0])
	return call.Name
}
