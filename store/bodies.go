package store

import (
	"encoding/json"
	"time"

	"github.com/dormouse/dormouse/api"
)

// Source says where a [UserMessage] came from.
type Source string

// The sources of a message.
const (
	SourcePrompt   Source = "prompt"
	SourceSignal   Source = "signal"
	SourceTimer    Source = "timer"    // its text is the wait's reason
	SourceReminder Source = "reminder" // the nudge to speak
)

// UserMessage is a prompt or a wake.
type UserMessage struct {
	Text   string `json:"text"`
	Source Source `json:"source"`
	// Files were handed in with the message. They are in the workspace before the next cell.
	Files []File `json:"files,omitempty"`
}

// ModelResponse is a whole reply. It is committed before any of its cells runs.
type ModelResponse struct {
	Step int `json:"step"`
	// Content and Reasoning are the model's scratchpad, not speech.
	Content      string     `json:"content"`
	Reasoning    string     `json:"reasoning"`
	ToolCalls    []ToolCall `json:"tool_calls"`
	FinishReason string     `json:"finish_reason,omitempty"`
	// Extra is what the provider wants back in later requests.
	Extra json.RawMessage `json:"extra,omitempty"`
}

// ToolCall is the model's request to run a cell.
type ToolCall struct {
	// ID is unique in the session. It is the model's own, unless that was missing or taken.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is as the model wrote it, and so may not be JSON.
	Arguments string          `json:"arguments"`
	Extra     json.RawMessage `json:"extra,omitempty"`
}

// RequestUsage records one provider request, whether or not it succeeded.
type RequestUsage struct {
	Purpose       string `json:"purpose"`
	Step          int    `json:"step"`
	RequestSHA256 string `json:"request_sha256"`
	MessageCount  int    `json:"message_count"`
	// ResponseEventID is empty for a request that gave no response.
	ResponseEventID string `json:"response_event_id,omitempty"`
	Route           Route  `json:"route"`
	UsageReported   bool   `json:"usage_reported"`
	// Usage is nil when the provider reported none: absent is not zero.
	Usage *api.Tokens `json:"usage"`
	// Error says why the request gave no response.
	Error string `json:"error,omitempty"`
	// ErrorKind is the provider's class of the error, such as "rate_limited".
	ErrorKind string `json:"error_kind,omitempty"`
	// Interrupted means that dormouse ended the request, not the provider.
	Interrupted bool `json:"interrupted,omitempty"`
}

// Route is where a request went.
type Route struct {
	URL   string `json:"url"`
	Model string `json:"model"`
}

// ResultStatus says how a tool call ended.
type ResultStatus string

// The ways that a tool call ends.
const (
	ResultCompleted   ResultStatus = "completed"
	ResultYielded     ResultStatus = "yielded"
	ResultSkipped     ResultStatus = "skipped"
	ResultError       ResultStatus = "error"
	ResultInterrupted ResultStatus = "interrupted"
	ResultUnknown     ResultStatus = "unknown" // nobody saw it end
)

// ToolResult is the one result of a [ToolCall].
type ToolResult struct {
	CallID          string `json:"call_id"`
	ResponseEventID string `json:"response_event_id"`
	ExecutionID     string `json:"execution_id"`
	// Content is the observation, exactly as the model sees it.
	Content string       `json:"content"`
	Status  ResultStatus `json:"status"`
	// Kernel is the kernel that the cell was sent to, if it was sent.
	Kernel string `json:"kernel_id,omitempty"`
	// Wait is set when the status is yielded.
	Wait *Wait `json:"wait,omitempty"`
}

// Wait is what a cell asked of runtime.wait.
type Wait struct {
	Reason string `json:"reason"`
	// Until is zero when only a wake ends the wait.
	Until time.Time `json:"until,omitzero"`
}

// SpeechStatus says whether speech may reach a person.
type SpeechStatus string

// The outcomes of review.
const (
	SpeechConfirmed SpeechStatus = "confirmed"
	SpeechHeld      SpeechStatus = "held"
	SpeechRejected  SpeechStatus = "rejected"
)

// Speech is one call of local.send. Its event's id is the id in the cell's receipt.
type Speech struct {
	Text        string       `json:"text"`
	Status      SpeechStatus `json:"status"`
	Reason      string       `json:"reason"`
	ExecutionID string       `json:"execution_id"`
}

// Type returns "user_message".
func (UserMessage) Type() string { return "user_message" }

// Type returns "model_response".
func (ModelResponse) Type() string { return "model_response" }

// Type returns "request_usage".
func (RequestUsage) Type() string { return "request_usage" }

// Type returns "tool_result".
func (ToolResult) Type() string { return "tool_result" }

// Type returns "speech".
func (Speech) Type() string { return "speech" }
