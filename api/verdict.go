package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// maxVerdictBytes is the most that a verdict's text or reason may hold.
const maxVerdictBytes = 256 << 10

// Verdict is the payload of [SignalApprove] and [SignalReject]. A hold needs none of its keys, and a
// session needs only ID. The first verdict on a hold stands.
type Verdict struct {
	// ID names the hold.
	ID string `json:"id,omitempty"`
	// Text replaces the message that is approved or, as a JSON object, a tool call's arguments.
	Text string `json:"text,omitempty"`
	// Reason is for the agent to read.
	Reason string `json:"reason,omitempty"`
	// By is recorded as who decided. Nothing checks it: whoever can send the signal may decide.
	By string `json:"by,omitempty"`
	// Token comes back in the record of the verdict that stands, so a client can tell that it won.
	Token string `json:"token,omitempty"`
}

// UnmarshalJSON reads strictly, as an edit under a misspelt key must not approve the original. A
// bare string is the ID.
func (v *Verdict) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &v.ID) == nil {
		return nil
	}
	err := fields{
		"id":     into(&v.ID, "a string"),
		"text":   into(&v.Text, "a string"),
		"reason": into(&v.Reason, "a string"),
		"by":     into(&v.By, "a string"),
		"token":  into(&v.Token, "a string"),
	}.read(data, `one JSON object such as {"id": "say_…", "by": "…"}`)
	if err != nil {
		return err
	}
	return v.Validate()
}

// Validate reports the first value that cannot be used, by its JSON key.
func (v Verdict) Validate() error {
	switch {
	case len(v.Text) > maxVerdictBytes || len(v.Reason) > maxVerdictBytes:
		return fmt.Errorf("text and reason: want at most %d bytes each", maxVerdictBytes)
	case len(v.ID) > maxLabelBytes || len(v.By) > maxLabelBytes || len(v.Token) > maxLabelBytes:
		return fmt.Errorf("id, by and token: want at most %d bytes each", maxLabelBytes)
	case v.Text != "" && strings.TrimSpace(v.Text) == "":
		return errors.New("text: it is blank: give the new text, or leave it out")
	}
	return nil
}
