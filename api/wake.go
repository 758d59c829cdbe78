package api

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Wake is the payload of [SignalWake]. Any other payload wakes the agent too, and is its text.
type Wake struct {
	Text string `json:"text,omitempty"`
	// ID makes the wake safe to send again: the model sees one wake of each id and text.
	ID string `json:"wake_id,omitempty"`
	// TextBlob names a blob in the store that holds a text too large for Temporal's history.
	TextBlob string `json:"text_blob,omitempty"`
	// Interrupt ends the model call or cell under way, instead of waiting for the next step.
	Interrupt bool `json:"interrupt,omitempty"`
	// Context says whom Text is for, as [TurnInput.Context] does for a prompt.
	Context Context `json:"wake_context,omitempty"`
	// Turn stands in for Text: it hands a new prompt and settings to a turn that is already open.
	Turn *TurnInput `json:"turn_input,omitempty"`
	// Schedule names the schedule that sent the wake. While one of its wakes is unread, more are dropped.
	Schedule string `json:"schedule_id,omitempty"`
	// FollowUp stands in for Text: it names a hold or a child whose outcome is in the store. Workers send it.
	FollowUp string `json:"errand_id,omitempty"`
}

// WorkflowWake takes a [WakeInput], wakes a session, and returns a [WakeResult]. Schedules start
// it, as they cannot signal.
const WorkflowWake = "Wake"

// maxWakeInputBytes is the most text that a [WakeInput] may hold. Each firing copies it into history.
const maxWakeInputBytes = 64 << 10

// WakeInput is what [WorkflowWake] takes.
type WakeInput struct {
	Session string `json:"session"`
	Text    string `json:"text,omitempty"`
	// Turn holds the settings of a turn that the wake starts. It has no prompt. Its context is for Text, whether or not
	// a turn is open.
	Turn TurnInput `json:"turn_input,omitzero"`
}

// WakeResult is what [WorkflowWake] returns.
type WakeResult struct {
	// WokeAt is when the session was woken: by this run or, if it was skipped, by an earlier one.
	WokeAt time.Time `json:"woke_at"`
	// Skipped means that the schedule has woken the session since this firing fell due.
	Skipped bool `json:"skipped,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *WakeInput) UnmarshalJSON(data []byte) error {
	err := fields{
		"session":    into(&in.Session, "a session's name"),
		"text":       into(&in.Text, "a string"),
		"turn_input": nested(&in.Turn),
	}.read(data, `one JSON object such as {"session": "alice", "text": "…"}`)
	if err != nil {
		return err
	}
	return in.Validate()
}

// Validate reports the first value that cannot be used, by its JSON key.
func (in WakeInput) Validate() error {
	switch {
	case strings.TrimSpace(in.Session) == "":
		return errors.New("session: it is missing: name the session to wake")
	case len(in.Text) > maxWakeInputBytes:
		return fmt.Errorf("text: %d bytes is over the limit of %d: shorten it", len(in.Text), maxWakeInputBytes)
	case in.Turn.Prompt != "" || in.Turn.PromptBlob != "" || in.Turn.FilesBlob != "":
		return errors.New("turn_input: it holds settings alone: move the prompt to text")
	}
	if err := in.Turn.Validate(); err != nil {
		return fmt.Errorf("turn_input: %w", err)
	}
	return nil
}
