package api

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Wake is the payload of [SignalWake]. Any other payload wakes the agent too: see [ParseWake].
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

// ParseWake reads a signal's payload, and never fails. A string is the text, and so is JSON that
// is not exactly a [Wake], so the model sees all of it. Nothing, or null, is a wake with no text.
func ParseWake(payload []byte) Wake {
	payload = bytes.TrimSpace(payload)
	var wake Wake
	if len(payload) == 0 || json.Unmarshal(payload, &wake.Text) == nil {
		return wake
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(payload, &object) == nil && isWake(object) && json.Unmarshal(payload, &wake) == nil {
		return wake
	}
	return Wake{
		Text:      strings.ToValidUTF8(string(payload), "\uFFFD"),
		Interrupt: string(object["interrupt"]) == "true",
	}
}

// isWake reports whether reading object as a Wake would lose none of it.
func isWake(object map[string]json.RawMessage) bool {
	texts := 0
	for _, key := range []string{"text", "text_blob", "turn_input", "errand_id"} {
		if _, ok := object[key]; ok {
			texts++
		}
	}
	others := len(object) - texts
	for _, key := range []string{"interrupt", "wake_id", "schedule_id"} {
		if _, ok := object[key]; ok {
			others--
		}
	}
	return texts <= 1 && others == 0
}
