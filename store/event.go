package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
)

// Event is one entry of a transcript. In JSON it is flat: its body's keys stand beside "id",
// "seq", "at" and "type".
type Event struct {
	// ID is unique among the events of all sessions, but for a fork's copies.
	ID string
	// Seq is the event's place in its transcript, from 1. The store sets it.
	Seq  int64
	At   time.Time
	Body Body
}

// Body is a [UserMessage], [ModelResponse], [RequestUsage], [ToolResult], [Speech], [HostCall],
// [Briefing], [Packages], [Notice], [Jobs] or [Compaction].
type Body interface {
	// Type is the event's "type" in JSON.
	Type() string
}

type envelope struct {
	ID   string    `json:"id"`
	Seq  int64     `json:"seq"`
	At   time.Time `json:"at"`
	Type string    `json:"type"`
}

var decoders = map[string]func([]byte) (Body, error){
	UserMessage{}.Type():   decode[UserMessage],
	ModelResponse{}.Type(): decode[ModelResponse],
	RequestUsage{}.Type():  decode[RequestUsage],
	ToolResult{}.Type():    decode[ToolResult],
	Speech{}.Type():        decode[Speech],
	HostCall{}.Type():      decode[HostCall],
	Briefing{}.Type():      decode[Briefing],
	Packages{}.Type():      decode[Packages],
	Notice{}.Type():        decode[Notice],
	Jobs{}.Type():          decode[Jobs],
	Compaction{}.Type():    decode[Compaction],
}

func decode[B Body](data []byte) (Body, error) {
	var body B
	err := json.Unmarshal(data, &body)
	return body, err
}

// MarshalJSON writes the flat form, with the time in UTC.
func (e Event) MarshalJSON() ([]byte, error) {
	head, err := json.Marshal(envelope{e.ID, e.Seq, e.At.UTC(), e.Body.Type()})
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(e.Body)
	if err != nil {
		return nil, err
	}
	head[len(head)-1] = ',' // Both are objects, and no body is empty.
	return append(head, body[1:]...), nil
}

// UnmarshalJSON reads the flat form.
func (e *Event) UnmarshalJSON(data []byte) error {
	var head envelope
	if err := json.Unmarshal(data, &head); err != nil {
		return err
	}
	decoder, ok := decoders[head.Type]
	if !ok {
		return fmt.Errorf("event %s has the unknown type %q: upgrade dormouse", head.ID, head.Type)
	}
	body, err := decoder(data)
	if err != nil {
		return fmt.Errorf("event %s: %w", head.ID, err)
	}
	*e = Event{ID: head.ID, Seq: head.Seq, At: head.At, Body: body}
	return nil
}

// Source says where a [UserMessage] came from.
type Source string

// The sources of a message.
const (
	SourcePrompt    Source = "prompt"
	SourceSignal    Source = "signal"
	SourceTimer     Source = "timer"    // its text is the wait's reason
	SourceReminder  Source = "reminder" // the nudge to speak or to finish, or the note on a reply that was not complete
	SourceSchedule  Source = "schedule"
	SourceCondition Source = "condition" // a check of runtime.wait's until was true, or raised
	SourceFollowUp  Source = "errand"    // the outcome of a hold or a child
	SourceJob       Source = "job"       // how processes that cells had left running have ended
)

// UserMessage is a prompt or a wake.
type UserMessage struct {
	Text   string `json:"text"`
	Source Source `json:"source"`
	// Files were handed in with the message. They are in the workspace before the next cell.
	Files []File `json:"files,omitempty"`
	// Folder is set on at most one message, ahead of the first cell. The workspace begins as a copy of it.
	Folder *Folder `json:"folder,omitempty"`
	// Attachments are the pictures and PDFs among them that the model is shown. Unshown says why others are not,
	// and where to find the rest of a Text that is too long to be shown whole.
	Attachments []llm.Attachment `json:"attachments,omitempty"`
	Unshown     []string         `json:"unshown,omitempty"`
	// From is the id of the schedule or the follow-up that it came from.
	From string `json:"from,omitempty"`
	// Context is whom it is for. Tools get that from here until a later message has another. The model never sees it.
	Context api.Context `json:"context,omitempty"`
}

// SetsContext reports whether the message's context becomes its session's. An outcome's does not, nor a schedule's unless
// that is the session's first message. Otherwise a caller's next prompt could run as somebody whom the caller never named.
func (m UserMessage) SetsContext(first bool) bool {
	return m.Source == SourcePrompt || m.Source == SourceSignal || m.Source == SourceSchedule && first
}

// ModelResponse is a reply. It is committed before any of its cells runs, and none runs unless
// [llm.EndingOf] its FinishReason is complete.
type ModelResponse struct {
	Step int `json:"step"`
	// Content and Reasoning are the model's scratchpad, not speech.
	Content      string     `json:"content"`
	Reasoning    string     `json:"reasoning"`
	ToolCalls    []ToolCall `json:"tool_calls"`
	FinishReason string     `json:"finish_reason,omitempty"`
	// Extra is what the provider wants back in later requests.
	Extra json.RawMessage `json:"extra,omitempty"`
	// Unseen names the attachments since the last response that this model could not be shown.
	Unseen []string `json:"unseen,omitempty"`
}

// ToolCall is the model's request to run a cell.
type ToolCall struct {
	// ID is unique among the calls that the model is shown. It is the model's own, unless that was missing or taken.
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
	// ResponseEventID is empty for a request that gave no response. That of a summary names no event if the
	// summary did not help.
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
	// EstimatedTokens stands in for a Usage that was not reported, where a budget needed one.
	EstimatedTokens int64 `json:"estimated_tokens,omitempty"`
	// USD is the request's cost, if its model has a price.
	USD float64 `json:"usd,omitempty"`
	// Inherited means that the session which this one was forked from made the request.
	Inherited bool `json:"inherited,omitempty"`
}

// Sum is what the request adds to its session's usage.
func (r RequestUsage) Sum() (sum api.Usage) {
	if !r.Inherited {
		sum.Add(r.Usage)
		sum.EstimatedTokens, sum.USD = r.EstimatedTokens, r.USD
	}
	return sum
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
	// Attachments are the pictures that the cell and its tools showed. Each is a blob of the session.
	Attachments []llm.Attachment `json:"attachments,omitempty"`
	// Kernel is the kernel that the cell was sent to, if it was sent.
	Kernel string `json:"kernel_id,omitempty"`
	// Wait is set when the status is yielded.
	Wait *Wait `json:"wait,omitempty"`
	// Output is set when the cell called runtime.finish.
	Output JSON `json:"output,omitempty"`
	// Connections are the hosts that the cell tried, and that the session's processes have tried since the last cell.
	Connections []Connection `json:"connections,omitempty"`
}

// Connection is a host that a cell tried to reach, once or more.
type Connection struct {
	Host string `json:"host"`
	// Port is 0 for a name that was only looked up.
	Port int `json:"port,omitempty"`
	// Status is "reached", "refused" by the sandbox, or "failed" although allowed.
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

// JSON is the text of a JSON value, or empty if there is none. Unlike a [json.RawMessage], it can be compared.
type JSON string

// MarshalJSON writes the value as it is.
func (j JSON) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(j, "null")), nil }

// UnmarshalJSON keeps the value's text, a null's too.
func (j *JSON) UnmarshalJSON(data []byte) error {
	*j = JSON(data)
	return nil
}

// Wait is what a cell asked of runtime.wait.
type Wait struct {
	Reason string `json:"reason"`
	// Until is zero when only a wake ends the wait.
	Until time.Time `json:"until,omitzero"`
	// Every is how often the wait's condition is checked, if it has one.
	Every api.Duration `json:"every,omitempty"`
	// HasJobs means that the wait began with jobs to watch, and ForJobs that it lasts until the awaited ones have ended.
	HasJobs bool `json:"has_jobs,omitempty"`
	ForJobs bool `json:"for_jobs,omitempty"`
}

// SpeechStatus says whether speech may reach a person.
type SpeechStatus string

// The outcomes of review.
const (
	SpeechConfirmed SpeechStatus = "confirmed"
	SpeechHeld      SpeechStatus = "held"
	SpeechRejected  SpeechStatus = "rejected"
)

// Speech is one call of local.send. Its event's id is the id in the cell's receipt. The verdict on
// held speech is a second Speech, which names the first as its Hold.
type Speech struct {
	Text string `json:"text"`
	// Files go with it, as they were at the call.
	Files       []File       `json:"files,omitempty"`
	Status      SpeechStatus `json:"status"`
	Reason      string       `json:"reason"`
	ExecutionID string       `json:"execution_id"`
	Hold        string       `json:"hold_id,omitempty"`
	// By is who gave the verdict.
	By string `json:"by,omitempty"`
}

// CallStatus says how a [HostCall] ended.
type CallStatus string

// The ways that a cell's call ends.
const (
	CallCompleted CallStatus = "completed"
	CallError     CallStatus = "error"
	CallUnknown   CallStatus = "unknown" // nobody saw it end
	CallHeld      CallStatus = "held"    // it waits for approval
	CallStarted   CallStatus = "started" // it made a child
	CallRejected  CallStatus = "rejected"
)

// HostCall is a cell's call of a tool, runtime.install, runtime.spawn or runtime.chain. It is committed with the
// cell's result. The outcome of one that was held is a second HostCall, which names the first as its Hold.
type HostCall struct {
	// Name is as the cell wrote it, such as "tools.crm.lookup" or "runtime.spawn".
	Name string `json:"name"`
	// Arguments and Result are JSON, or an error's message, cut in the middle past 4 KiB.
	Arguments   string     `json:"arguments"`
	Status      CallStatus `json:"status"`
	Result      string     `json:"result,omitempty"`
	ExecutionID string     `json:"execution_id"`
	// FollowUp is the handle that the cell got, for a call that is held or started.
	FollowUp string `json:"errand_id,omitempty"`
	Hold     string `json:"hold_id,omitempty"`
	// By is who gave the verdict.
	By string `json:"by,omitempty"`
}

// Briefing is what the system prompt holds from here on, between dormouse's own instructions and the
// session's System: the profile's text, the tools' signatures and the result's schema.
type Briefing struct {
	Text string `json:"text"`
	// Tools is the part of Text that describes the tools.
	Tools string `json:"tools,omitempty"`
}

// Packages are the session's Python packages from here on.
type Packages struct {
	// Requested is all that its profiles, turns and cells have asked for, and Given the part that came with turns.
	Requested []string `json:"requested"`
	Given     []string `json:"given,omitempty"`
	// Versions has each of those packages and of their dependencies, as NAME==VERSION.
	Versions []string `json:"versions"`
	// Python is the version and the platform that they were resolved for.
	Python string `json:"python"`
	// Changed names each package that had another version before, in the session or in its interpreter.
	Changed []string `json:"changed,omitempty"`
	// Approved are the approved installs that this event settles.
	Approved []string `json:"approved,omitempty"`
}

// Notice is something that the model must know, and is told beside its next cell's result.
type Notice struct {
	Notes []string `json:"notes"`
	// Connections are the hosts that were tried between a turn's last cell and its end.
	Connections []Connection `json:"connections,omitempty"`
}

// Compaction replaces, in later requests, the messages of the events up to and including Through.
// It holds all else that those events add up to, so a reader can start from it.
type Compaction struct {
	Through int64  `json:"through"`
	Summary string `json:"summary"`
	// Task holds the prompts that stay as they were: the first, and the latest.
	Task []string `json:"task,omitempty"`
	// Window is the context, in tokens, that Model was found to have by overflowing it.
	Window int    `json:"window,omitempty"`
	Model  string `json:"model,omitempty"`
	// Carried is the state that the worker needs to go on from here. Only the worker reads it.
	Carried json.RawMessage `json:"carried,omitempty"`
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

// Type returns "host_call".
func (HostCall) Type() string { return "host_call" }

// Type returns "briefing".
func (Briefing) Type() string { return "briefing" }

// Type returns "packages".
func (Packages) Type() string { return "packages" }

// Type returns "notice".
func (Notice) Type() string { return "notice" }

// Type returns "compaction".
func (Compaction) Type() string { return "compaction" }
