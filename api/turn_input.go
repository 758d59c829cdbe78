package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	maxSystemBytes = 256 << 10
	maxSchemaBytes = 64 << 10
	maxLabelBytes  = 1 << 10
	maxDuration    = Duration(365 * 24 * time.Hour)
)

// TurnInput starts a turn. In JSON, a bare string means the same as {"prompt": …}.
type TurnInput struct {
	// Prompt is what the user says. With none, an unfinished turn goes on.
	Prompt string `json:"prompt,omitempty"`
	// PromptID makes the prompt safe to send again: the model sees one prompt of each id and text.
	PromptID string `json:"prompt_id,omitempty"`
	// PromptBlob names a blob in the store that holds a prompt too large for Temporal's history.
	PromptBlob string `json:"prompt_blob,omitempty"`
	// FilesBlob names a blob in the store that lists files for the workspace. Package starter makes it.
	FilesBlob string `json:"files_blob,omitempty"`
	// System follows dormouse's own instructions in the system prompt. The session remembers it.
	System string `json:"system,omitempty"`
	// Model is "provider/name". The session keeps it. One that has never named a model follows its profile's.
	Model string `json:"model,omitempty"`
	// DefaultModel stands in for the worker's: it serves a new session whose profile has no model.
	DefaultModel string `json:"default_model,omitempty"`
	// MaxSteps bounds the model calls between two sleeps. It defaults to 25. A turn that spends
	// them ends as exhausted.
	MaxSteps int `json:"max_steps,omitempty"`
	// CellBudget is how long one cell may run before it is stopped. It defaults to 30 seconds.
	CellBudget Duration `json:"cell_budget,omitempty"`
	// StepTimeout bounds one model call with its retries. By default nothing does.
	StepTimeout Duration `json:"step_timeout,omitempty"`
	// Purpose labels the turn's usage records. It defaults to "interactive".
	Purpose string `json:"purpose,omitempty"`
	// Options tune the turn's requests. Each one that is set replaces the profile's.
	Options *ModelOptions `json:"options,omitempty"`
	// By default a model that answers a prompt with prose alone is reminded, once, to speak. Nudge does that
	// for any turn that would finish having said nothing, and NoNudge for none. In JSON they are "nudge":
	// true and false.
	Nudge   bool `json:"-"`
	NoNudge bool `json:"-"`
	// Agent names one of the worker's profiles. The session remembers it. A session that has none
	// takes the one called "default", if the worker has that.
	Agent string `json:"agent,omitempty"`
	// Budget replaces the profile's. One with a period is remembered, and any other is this turn's alone.
	Budget Budget `json:"budget,omitzero"`
	// SameBudget has the turn go on with what the last one left of its budget. A worker sets it on a turn
	// that the agent itself has brought about.
	SameBudget bool `json:"same_budget,omitempty"`
	// ResultSchema is what the value given to runtime.finish must fit.
	ResultSchema Schema `json:"result_schema,omitempty"`
}

// MarshalJSON leaves out what is unset.
func (in TurnInput) MarshalJSON() ([]byte, error) {
	type plain TurnInput
	out := struct {
		plain
		Nudge *bool `json:"nudge,omitempty"`
	}{plain: plain(in)}
	if in.Nudge || in.NoNudge {
		out.Nudge = &in.Nudge
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false) // That is for the caller's encoder to decide.
	err := encoder.Encode(out)
	return data.Bytes(), err
}

// UnmarshalJSON reads strictly: an unknown key or a bad value is an error that names the key.
// A null stands for a key that is absent.
func (in *TurnInput) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &in.Prompt) == nil {
		return nil
	}
	err := fields{
		"prompt":        into(&in.Prompt, "a string"),
		"prompt_id":     into(&in.PromptID, "a string"),
		"prompt_blob":   into(&in.PromptBlob, "a string"),
		"files_blob":    into(&in.FilesBlob, "a string"),
		"system":        into(&in.System, "a string"),
		"model":         into(&in.Model, `a string such as "openai/gpt-6.2-sol"`),
		"default_model": into(&in.DefaultModel, `a string such as "openai/gpt-6.2-sol"`),
		"max_steps":     positive(&in.MaxSteps, wantCount),
		"cell_budget":   positive(&in.CellBudget, `a duration above zero, such as "30s" or 30`),
		"step_timeout":  positive(&in.StepTimeout, `a duration above zero, such as "2m" or 120`),
		"purpose":       into(&in.Purpose, "a string"),
		"options":       nested(&in.Options),
		"nudge":         in.readNudge,
		"agent":         into(&in.Agent, "a profile's name"),
		"budget":        nested(&in.Budget),
		"same_budget":   into(&in.SameBudget, wantBool),
		"result_schema": nested(&in.ResultSchema),
	}.read(data, `one JSON object such as {"prompt": "…"}, or a string`)
	if err != nil {
		return err
	}
	return in.Validate()
}

func (in *TurnInput) readNudge(value json.RawMessage) error {
	err := into(&in.Nudge, wantBool)(value)
	in.NoNudge = !in.Nudge
	return err
}

// Validate reports the first value that a turn cannot use, by its JSON key.
func (in TurnInput) Validate() error {
	switch {
	case in.Prompt != "" && in.PromptBlob != "":
		return errors.New("prompt and prompt_blob are both set: give one")
	case len(in.System) > maxSystemBytes:
		return fmt.Errorf("system: %d bytes is over the limit of %d: shorten it", len(in.System), maxSystemBytes)
	case in.Nudge && in.NoNudge:
		return errors.New("nudge is both on and off: set one of Nudge and NoNudge")
	case in.Options != nil && len(in.Options.ReasoningEffort)+len(strings.Join(in.Options.Stop, ",")) > maxLabelBytes:
		return fmt.Errorf("options: want at most %d bytes of text in them", maxLabelBytes)
	case in.MaxSteps < 0:
		return errors.New("max_steps: want a whole number above zero")
	case in.CellBudget < 0 || in.CellBudget > maxDuration:
		return errors.New("cell_budget: want a duration above zero, and at most 365d")
	case in.StepTimeout < 0 || in.StepTimeout > maxDuration:
		return errors.New("step_timeout: want a duration above zero, and at most 365d")
	case len(in.Purpose) > maxLabelBytes:
		return fmt.Errorf("purpose: want at most %d bytes", maxLabelBytes)
	case len(in.PromptID) > maxLabelBytes:
		return fmt.Errorf("prompt_id: want at most %d bytes", maxLabelBytes)
	case len(in.Agent) > maxLabelBytes:
		return fmt.Errorf("agent: want at most %d bytes", maxLabelBytes)
	case len(in.ResultSchema) > maxSchemaBytes:
		return fmt.Errorf("result_schema: %d bytes is over the limit of %d: shorten it", len(in.ResultSchema), maxSchemaBytes)
	case in.ResultSchema != "" && !json.Valid([]byte(in.ResultSchema)):
		return errors.New("result_schema: want a JSON Schema, written as JSON")
	}
	if err := in.Budget.Validate(); err != nil {
		return fmt.Errorf("budget: %w", err)
	}
	return cmp.Or(checkModel(in.Model), checkModel(in.DefaultModel))
}

// checkModel lets an empty model pass.
func checkModel(model string) error {
	provider, name, _ := strings.Cut(model, "/")
	switch {
	case len(model) > maxLabelBytes:
		return fmt.Errorf("model: want at most %d bytes", maxLabelBytes)
	case model != "" && (provider == "" || name == ""):
		return fmt.Errorf(`model: got %.60q, want provider/name, such as "openai/gpt-6.2-sol"`, model)
	}
	return nil
}

// Schema is the text of a JSON Schema. In JSON it is that schema, not a string.
type Schema string

// MarshalJSON writes the schema as it is.
func (s Schema) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(s, "null")), nil }

// UnmarshalJSON reads an object.
func (s *Schema) UnmarshalJSON(data []byte) error {
	if isNull(data) {
		return nil
	}
	var compact bytes.Buffer
	if json.Compact(&compact, data) != nil || compact.Bytes()[0] != '{' {
		return mismatch(data, `a JSON Schema such as {"type": "object"}`)
	}
	*s = Schema(compact.String())
	return nil
}
