package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/text/requirement"
)

// Status says where a turn, a chain or a task stands.
type Status string

// The statuses of a turn. Starting the session again goes on from any of them.
const (
	StatusRunning   Status = "running"
	StatusYielded   Status = "yielded"   // asleep in runtime.wait, or until a child ends or a person decides
	StatusCompleted Status = "completed" // the model has nothing more to do
	StatusExhausted Status = "exhausted" // max_steps or the budget is spent
	StatusTimeout   Status = "timeout"   // a model call outran step_timeout
	StatusCut       Status = "cut"       // three replies in a row stopped short, as at a token limit
	StatusRefused   Status = "refused"   // the model or its provider's filter would not reply
	StatusCancelled Status = "cancelled"
	StatusFailed    Status = "failed" // an error that retrying cannot fix
)

// Open reports whether a turn with this status has yet to end.
func (s Status) Open() bool { return s == StatusRunning || s == StatusYielded }

// Ended reports whether a turn, a chain or a task with this status is neither pending nor under way.
func (s Status) Ended() bool { return s != "" && s != StatusPending && !s.Open() }

// State is the answer to [QueryStatus].
type State struct {
	Status Status `json:"status"`
	// Step counts the turn's model calls, the one under way included.
	Step int `json:"step"`
	// Reason is what a yielded turn waits for, why a turn failed, was cut or was refused, or which budget
	// is spent.
	Reason string `json:"reason,omitempty"`
	// WakeAt is when a yielded turn's timer fires. It is zero when only a wake ends the wait.
	WakeAt time.Time `json:"wake_at,omitzero"`
}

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
	// Context says whom the prompt is for. It replaces the session's whole, and the session keeps it.
	Context Context `json:"context,omitempty"`
	// Packages are installed before the turn's next step, and the session keeps them. One that the session or its
	// profile has already takes the version given here.
	Packages Packages `json:"packages,omitempty"`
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
		"context":       nested(&in.Context),
		"packages":      nested(&in.Packages),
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
	if err := requirement.Check(in.Packages.List()...); err != nil {
		return fmt.Errorf("packages: %w", err)
	}
	if err := in.Budget.Validate(); err != nil {
		return fmt.Errorf("budget: %w", err)
	}
	return cmp.Or(in.Context.Validate(), checkModel(in.Model), checkModel(in.DefaultModel))
}

// checkModel refuses a model that is neither empty nor provider/name.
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
	var compact json.RawMessage
	if err := schema(&compact)(data); err != nil {
		return err
	}
	*s = Schema(compact)
	return nil
}

// TurnResult is what [WorkflowAgentTurn] returns. A turn that fails or is cancelled carries it as
// the details of its error.
type TurnResult struct {
	Session string `json:"session"`
	Status  Status `json:"status"`
	Steps   int    `json:"steps"`
	// Said is the turn's confirmed speech. Past 256 KiB in all, the oldest messages give way to a
	// note; the transcript keeps every one.
	Said []string `json:"said"`
	// Sent names the files that went with it, up to 4 KiB of names.
	Sent []string `json:"sent,omitempty"`
	// SentOmitted counts the rest.
	SentOmitted int `json:"sent_omitted,omitempty"`
	// Notes is the model's last prose. It is a scratchpad, not speech.
	Notes string `json:"notes"`
	Usage Usage  `json:"usage"`
	// Files names the workspace files that the turn wrote: the first 1,000, or 64 KiB of names.
	Files []string `json:"files"`
	// FilesOmitted counts the rest.
	FilesOmitted int `json:"files_omitted,omitempty"`
	// Unsaved names what is in the workspace and in no snapshot, each with the reason. Files lacks it.
	Unsaved []string `json:"unsaved,omitempty"`
	// Warnings say what the model was not shown of the turn's messages, such as the middle of a long prompt.
	Warnings []string `json:"warnings,omitempty"`
	// Output is the value that the turn gave to runtime.finish, if it called that.
	Output json.RawMessage `json:"output,omitempty"`
	// Reason says why a turn was cut or refused, or which budget an exhausted one has spent. It is empty
	// if max_steps ended it.
	Reason string `json:"reason,omitempty"`
	// Unread means that the turn stopped short of a prompt or wake, which the next turn will read.
	Unread bool `json:"unread,omitempty"`
}
