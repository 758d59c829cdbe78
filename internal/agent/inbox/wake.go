package inbox

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// ParseWake reads a signal's payload, and never fails. A string is the text, and so is JSON that
// is not exactly a [api.Wake], so the model sees all of it. Nothing, or null, is a wake with no text.
func ParseWake(payload []byte) api.Wake {
	payload = bytes.TrimSpace(payload)
	var wake api.Wake
	if len(payload) == 0 || json.Unmarshal(payload, &wake.Text) == nil {
		return wake
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(payload, &object) == nil && isWake(object) && json.Unmarshal(payload, &wake) == nil && wake.Context.Validate() == nil {
		return wake
	}
	return api.Wake{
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
	for _, key := range []string{"interrupt", "wake_id", "schedule_id", "wake_context"} {
		if _, ok := object[key]; ok {
			others--
		}
	}
	return texts <= 1 && others == 0
}
