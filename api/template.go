package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Template is a pair of prompts and the model that gets them.
type Template struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Priority is that of the tasks which use the template and have none of their own.
	Priority int `json:"priority,omitempty"`
	// Strategy is a provider, and Model is that provider's name for a model. With no strategy, Model
	// is "provider/name". With neither, the worker's model serves.
	Strategy string `json:"strategy"`
	Model    string `json:"model"`
	// A default serves when the prompt has no id.
	SystemPromptDefault string `json:"system_prompt_default"`
	UserPromptDefault   string `json:"user_prompt_default"`
	// An id is looked up in the worker's prompt provider.
	SystemPromptID string `json:"system_prompt_id,omitempty"`
	UserPromptID   string `json:"user_prompt_id,omitempty"`
	// A snapshot is what an id stood for when a run started. The run sets it.
	SystemPromptSnapshot *Prompt `json:"system_prompt_snapshot,omitempty"`
	UserPromptSnapshot   *Prompt `json:"user_prompt_snapshot,omitempty"`
	// MCPTools names the tools that the model may call, each as "server" or "server/tool".
	MCPTools []string     `json:"mcp_tools,omitempty"`
	Options  ModelOptions `json:"options,omitzero"`
}

// UnmarshalJSON reads strictly: an unknown key or a bad value is an error that names the key. Keys
// may be in any letter case, and a null stands for a key that is absent.
func (t *Template) UnmarshalJSON(data []byte) error {
	return fields{
		"name":                   text(&t.Name),
		"description":            text(&t.Description),
		"priority":               loose(&t.Priority, wantInteger),
		"strategy":               text(&t.Strategy),
		"model":                  text(&t.Model),
		"system_prompt_default":  text(&t.SystemPromptDefault),
		"user_prompt_default":    text(&t.UserPromptDefault),
		"system_prompt_id":       text(&t.SystemPromptID),
		"user_prompt_id":         text(&t.UserPromptID),
		"system_prompt_snapshot": into(&t.SystemPromptSnapshot, "what an earlier run put there"),
		"user_prompt_snapshot":   into(&t.UserPromptSnapshot, "what an earlier run put there"),
		"mcp_tools":              names(&t.MCPTools),
		"options":                nested(&t.Options),
	}.readFolded(data, "a template, with keys such as name and user_prompt_default")
}

// Provider is the strategy, or else what Model has before its slash. It is "" if there is neither.
func (t Template) Provider() string {
	prefix, _, _ := strings.Cut(t.Model, "/")
	return cmp.Or(t.Strategy, prefix)
}

// Validate reports the first value that no run could use, by its JSON key.
func (t Template) Validate() error {
	if err := checkName("name", t.Name); err != nil {
		return err
	}
	if t.UserPromptDefault == "" && t.UserPromptID == "" && t.SystemPromptID == "" {
		return errors.New("it has no prompt: give user_prompt_default or user_prompt_id")
	}
	if t.Strategy != "" && t.Model == "" {
		return fmt.Errorf("strategy %.60q has no model: give model", t.Strategy)
	}
	return nil
}

// Prompt is one version of a prompt, as a prompt provider gives it.
type Prompt struct {
	// Version is in the provider's words, such as MLflow's number or a file's hash.
	Version string `json:"version,omitempty"`
	// Syntax says how placeholders are written. It defaults to {name}.
	Syntax Syntax `json:"syntax,omitempty"`
	// A prompt is a Text, or else a chat of Messages.
	Text     string          `json:"text,omitempty"`
	Messages []PromptMessage `json:"messages,omitempty"`
	// ResultSchema and Options are what was registered with the prompt. They serve where the task
	// and the template say nothing.
	ResultSchema json.RawMessage `json:"result_schema,omitempty"`
	Options      ModelOptions    `json:"options,omitzero"`
}

// Syntax is a way of writing placeholders.
type Syntax string

// SyntaxMLflow has {{name}} for a placeholder, and single braces for themselves.
const SyntaxMLflow Syntax = "mlflow"

// PromptMessage is one message of a chat prompt.
type PromptMessage struct {
	// Role is "system", "user" or "assistant".
	Role    string `json:"role"`
	Content string `json:"content"`
}

// ModelOptions tune the requests of a task or an agent. What is unset is left to the server.
type ModelOptions struct {
	Temperature      *float64 `json:"temperature,omitempty"`
	TopP             *float64 `json:"top_p,omitempty"`
	TopK             int      `json:"top_k,omitempty"`
	TypicalP         *float64 `json:"typical_p,omitempty"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitempty"`
	PresencePenalty  *float64 `json:"presence_penalty,omitempty"`
	RepeatPenalty    *float64 `json:"repeat_penalty,omitempty"`
	Seed             *int     `json:"seed,omitempty"`
	// MaxTokens bounds a reply. One that is cut there is never a result.
	MaxTokens       int      `json:"max_tokens,omitempty"`
	Stop            []string `json:"stop,omitempty"`
	ReasoningEffort string   `json:"reasoning_effort,omitempty"`
	// NumThread is for Ollama.
	NumThread int `json:"num_thread,omitempty"`
}

// Over returns the options with those of base wherever they are unset.
func (o ModelOptions) Over(base ModelOptions) ModelOptions {
	if len(o.Stop) == 0 {
		o.Stop = base.Stop
	}
	return ModelOptions{
		Temperature:      cmp.Or(o.Temperature, base.Temperature),
		TopP:             cmp.Or(o.TopP, base.TopP),
		TopK:             cmp.Or(o.TopK, base.TopK),
		TypicalP:         cmp.Or(o.TypicalP, base.TypicalP),
		FrequencyPenalty: cmp.Or(o.FrequencyPenalty, base.FrequencyPenalty),
		PresencePenalty:  cmp.Or(o.PresencePenalty, base.PresencePenalty),
		RepeatPenalty:    cmp.Or(o.RepeatPenalty, base.RepeatPenalty),
		Seed:             cmp.Or(o.Seed, base.Seed),
		MaxTokens:        cmp.Or(o.MaxTokens, base.MaxTokens),
		Stop:             o.Stop,
		ReasoningEffort:  cmp.Or(o.ReasoningEffort, base.ReasoningEffort),
		NumThread:        cmp.Or(o.NumThread, base.NumThread),
	}
}

// UnmarshalJSON reads as [Template.UnmarshalJSON] does. Keys that are absent keep their values.
func (o *ModelOptions) UnmarshalJSON(data []byte) error {
	return fields{
		"temperature":       loose(&o.Temperature, wantNumber),
		"top_p":             loose(&o.TopP, wantNumber),
		"top_k":             count(&o.TopK),
		"typical_p":         loose(&o.TypicalP, wantNumber),
		"frequency_penalty": loose(&o.FrequencyPenalty, wantNumber),
		"presence_penalty":  loose(&o.PresencePenalty, wantNumber),
		"repeat_penalty":    loose(&o.RepeatPenalty, wantNumber),
		"seed":              loose(&o.Seed, wantInteger),
		"max_tokens":        count(&o.MaxTokens),
		"reasoning_effort":  text(&o.ReasoningEffort),
		"num_thread":        count(&o.NumThread),
		"stop": func(value json.RawMessage) error {
			if value[0] == '"' {
				value = fmt.Appendf(nil, "[%s]", value)
			}
			return into(&o.Stop, "a string, or a list of them")(value)
		},
	}.readFolded(data, `keys and values such as {"temperature": 0}`)
}
