package llm

import "strings"

// An Ending says whether a reply may be used.
type Ending string

// The endings of a reply.
const (
	// Complete is a reply that the model finished. It is the only kind to act on.
	Complete Ending = "complete"
	// Cut is a reply that stopped early, as at a token limit. Its last words and calls may look whole,
	// and are not. Asking for a shorter one can help.
	Cut Ending = "cut"
	// Refused is a reply that the model declined to give, or that a filter stopped. Asking again does
	// not help.
	Refused Ending = "refused"
)

// Finish reasons for a provider whose server has no word of its own for the case.
const (
	FinishLength     = "length"     // cut at a token limit
	FinishIncomplete = "incomplete" // cut for any other reason
	FinishRefusal    = "refusal"
)

// Ending tells how the reply ended.
func (r Response) Ending() Ending { return EndingOf(r.FinishReason) }

// EndingOf reads a finish reason. Servers have countless words for a normal end, such as "eos", so one
// that is not known here is [Complete].
func EndingOf(finishReason string) Ending {
	switch strings.ToLower(finishReason) {
	case FinishLength, FinishIncomplete, "model_length", "max_tokens", "max_output_tokens", "max_messages",
		"token_limit", "time_limit", "model_context_window_exceeded", "pause_turn":
		return Cut
	case FinishRefusal, "content_filter", "content_filtered", "guardrail_intervened", "sensitive",
		"safety", "recitation", "blocklist", "prohibited_content", "spii":
		return Refused
	default:
		return Complete
	}
}
