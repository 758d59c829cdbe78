package api

// WorkflowWake takes a [WakeInput], and wakes a session. Schedules start it, as they cannot signal.
const WorkflowWake = "Wake"

// WakeInput is what [WorkflowWake] takes.
type WakeInput struct {
	Session string `json:"session"`
	Text    string `json:"text,omitempty"`
	// Turn holds the settings of a turn that the wake starts. It has no prompt.
	Turn TurnInput `json:"turn_input,omitzero"`
}
