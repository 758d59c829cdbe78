package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// WorkflowReAct takes a [ReActInput] and returns a [ReActResult].
const WorkflowReAct = "ReAct"

const (
	maxReActSteps = 200
	maxQueryBytes = 1 << 20
)

// ReActInput starts a loop of Thought, Action and Observation.
type ReActInput struct {
	Query string `json:"query"`
	// SystemPrompt replaces the default, which explains the format and lists the tools.
	SystemPrompt string `json:"system_prompt,omitempty"`
	// MaxSteps bounds the generations. It defaults to 4, and may be 200.
	MaxSteps int `json:"max_steps,omitempty"`
	// MaxNewTokens bounds each generation. It defaults to 256, with more for a model that reasons, and for a
	// second try at a generation that was cut.
	MaxNewTokens int `json:"max_new_tokens,omitempty"`
	// KB names the knowledge base that retrieve_from_kb searches. It defaults to "default".
	KB string `json:"kb,omitempty"`
	// Model is "provider/name". It defaults to the worker's.
	Model string `json:"model,omitempty"`
	// MCPTools names more tools, each as "server" or "server/tool".
	MCPTools []string `json:"mcp_tools,omitempty"`
	// Context says whom the run is for. Its tools get it.
	Context Context `json:"context,omitempty"`
	// Purpose labels the stored run, so that an evaluation can be kept out of training data.
	Purpose string `json:"purpose,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *ReActInput) UnmarshalJSON(data []byte) error {
	err := fields{
		"query":          into(&in.Query, "a string"),
		"system_prompt":  into(&in.SystemPrompt, "a string"),
		"max_steps":      positive(&in.MaxSteps, wantCount),
		"max_new_tokens": positive(&in.MaxNewTokens, wantCount),
		"kb":             into(&in.KB, "a string"),
		"model":          into(&in.Model, `a string such as "openai/gpt-6.2-sol"`),
		"mcp_tools":      names(&in.MCPTools),
		"context":        nested(&in.Context),
		"purpose":        into(&in.Purpose, "a string"),
	}.read(data, `one JSON object such as {"query": "…"}`)
	if err != nil {
		return err
	}
	return in.Validate()
}

// Validate reports the first value that a run cannot use, by its JSON key.
func (in ReActInput) Validate() error {
	switch {
	case strings.TrimSpace(in.Query) == "":
		return errors.New("query: it is empty: give the question")
	case len(in.Query) > maxQueryBytes:
		return fmt.Errorf("query: %d bytes is over the limit of %d: shorten it", len(in.Query), maxQueryBytes)
	case len(in.SystemPrompt) > maxSystemBytes:
		return fmt.Errorf("system_prompt: %d bytes is over the limit of %d: shorten it", len(in.SystemPrompt), maxSystemBytes)
	case in.MaxSteps < 0 || in.MaxSteps > maxReActSteps:
		return fmt.Errorf("max_steps: got %d, want 1 to %d", in.MaxSteps, maxReActSteps)
	case in.MaxNewTokens < 0:
		return errors.New("max_new_tokens: want " + wantCount)
	case len(in.Purpose) > maxLabelBytes:
		return fmt.Errorf("purpose: want at most %d bytes", maxLabelBytes)
	}
	return cmp.Or(checkModel(in.Model), in.Context.Validate())
}

// ReActResult is what [WorkflowReAct] returns. A model that gives no answer is a result, not a
// failure. A run that does fail, or is cancelled, carries this as the details of its error.
type ReActResult struct {
	Completed bool `json:"completed"`
	// Steps has an entry for each tool call.
	Steps          []ReActStep `json:"steps"`
	FinalAnswer    string      `json:"final_answer"`
	LastGeneration string      `json:"last_generation"`
	// Error says why the run did not complete.
	Error string `json:"error,omitempty"`
	// Truncated means that this copy was cut to fit Temporal's history. The store has it whole.
	Truncated bool `json:"truncated,omitempty"`
}

// ReActStep is a generation that called a tool, and what the tool gave.
type ReActStep struct {
	// Step counts from 1.
	Step       int    `json:"step"`
	Generation string `json:"generation"`
	// ActionPrefix runs from "Thought:" to the end of the Action line. It alone goes back to the model.
	ActionPrefix string `json:"action_prefix"`
	ActionLine   string `json:"action_line"`
	ToolName     string `json:"tool_name"`
	// ToolArgs is an object for named arguments, an array for positional ones, and else the one argument.
	ToolArgs    json.RawMessage `json:"tool_args"`
	Observation string          `json:"observation"`
}
