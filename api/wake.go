package api

// Wake is the payload of [SignalWake]. Any other payload wakes the agent too, and is its text.
type Wake struct {
	Text string `json:"text,omitempty"`
	// ID makes the wake safe to send again: the model sees one wake of each id and text.
	ID string `json:"wake_id,omitempty"`
	// TextBlob names a blob in the store that holds a text too large for Temporal's history.
	TextBlob string `json:"text_blob,omitempty"`
	// Interrupt ends the model call or cell under way, instead of waiting for the next step.
	Interrupt bool `json:"interrupt,omitempty"`
	// Turn stands in for Text: it hands a new prompt and settings to a turn that is already open.
	Turn *TurnInput `json:"turn_input,omitempty"`
	// Schedule names the schedule that sent the wake. While one of its wakes is unread, more are dropped.
	Schedule string `json:"schedule_id,omitempty"`
	// FollowUp stands in for Text: it names a hold or a child whose outcome is in the store. Workers send it.
	FollowUp string `json:"errand_id,omitempty"`
}
