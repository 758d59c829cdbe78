package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
)

// FollowUps keeps what sessions have asked for that goes on outside their turns. Deleting a session
// deletes its follow-ups.
type FollowUps interface {
	// FileFollowUps adds, in order and all or none, each follow-up whose ID is new. It sets their Session
	// and Seq. It returns ErrNotFound if there is no such session.
	FileFollowUps(ctx context.Context, session string, followUps []FollowUp) error
	// FollowUp returns a follow-up of any session, or ErrNotFound.
	FollowUp(ctx context.Context, id string) (FollowUp, error)
	// FollowUps returns those that match. One session's come in order of Seq, and all sessions' in
	// order of CreatedAt. Those that do not match cost nothing to pass over.
	FollowUps(ctx context.Context, filter FollowUpFilter) ([]FollowUp, error)
	// UpdateFollowUp changes a follow-up atomically, and returns it, or ErrNotFound. It may call change
	// more than once. If change fails, nothing is written and its error is returned. Only Stage,
	// Verdict, Outcome and what Call and Delivery point to may change.
	UpdateFollowUp(ctx context.Context, id string, change func(*FollowUp) error) (FollowUp, error)
}

// FollowUpFilter picks follow-ups. A field that is empty lets all pass.
type FollowUpFilter struct {
	Session string
	Kinds   []FollowUpKind
	Stages  []Stage
	Queue   string
	// Webhook picks the deliveries to one webhook.
	Webhook string
	Limit   int
}

// FollowUpKind says what a follow-up is for.
type FollowUpKind string

// The kinds of follow-up. The first two are holds, and the next two are children.
const (
	FollowUpSpeech   FollowUpKind = "speech"
	FollowUpCall     FollowUpKind = "call"
	FollowUpAgent    FollowUpKind = "agent"
	FollowUpChain    FollowUpKind = "chain"
	FollowUpDelivery FollowUpKind = "delivery"
)

// Stage says how far a follow-up has come.
type Stage string

// The stages of a follow-up, in order.
const (
	StageFiled   Stage = "filed"   // its workflow may have yet to start
	StageStarted Stage = "started" // its workflow has started
	StageDone    Stage = "done"    // it has its outcome, and its session has been told
)

// FollowUp is a hold, a child or a delivery. Its kind says which of Text, Call, Turn, Chain and
// Delivery is set.
type FollowUp struct {
	// ID is unique among the follow-ups of all sessions. For a hold or a child it is the workflow's id,
	// and the handle that a cell holds.
	ID      string `json:"id"`
	Session string `json:"session"`
	// Seq rises with each follow-up of a session.
	Seq   int64        `json:"seq"`
	Kind  FollowUpKind `json:"kind"`
	Stage Stage        `json:"stage"`
	// Queue is the task queue of the workers that run it.
	Queue       string    `json:"task_queue"`
	ExecutionID string    `json:"execution_id,omitempty"`
	CreatedAt   time.Time `json:"created_at"`
	// Context is the one that the cell ran under. It stays, whatever becomes of the session's.
	Context api.Context `json:"context,omitempty"`

	// Text is the speech that is held, and Files go with it.
	Text  string `json:"text,omitempty"`
	Files []File `json:"files,omitempty"`
	// Reason is why it is held.
	Reason string `json:"reason,omitempty"`
	// ExpiresAt is when a hold is rejected if nobody has decided. It is zero for never.
	ExpiresAt time.Time       `json:"expires_at,omitzero"`
	Call      *HeldCall       `json:"call,omitempty"`
	Turn      *api.TurnInput  `json:"turn,omitempty"`
	Chain     *api.ChainInput `json:"chain,omitempty"`
	Delivery  *Delivery       `json:"delivery,omitempty"`
	// ResultClass is a Pydantic class whose validators a child's output must pass. Only a kernel reads it.
	ResultClass string `json:"result_class,omitempty"`

	// Verdict is nil while a hold waits.
	Verdict *Verdict `json:"verdict,omitempty"`
	// Outcome is nil until the follow-up has ended. The first one stands.
	Outcome *Outcome `json:"outcome,omitempty"`
}

// IsHold reports whether the follow-up is one that a person decides on.
func (f FollowUp) IsHold() bool { return f.Kind == FollowUpSpeech || f.Kind == FollowUpCall }

// HeldCall is a tool call that needs approval.
type HeldCall struct {
	// Name is as the cell wrote it after "tools.", such as "billing.refund".
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	// Builtin means that it calls no tool, but dormouse itself. Name is then all that the cell wrote: "runtime.install".
	Builtin bool `json:"builtin,omitempty"`
	// Refusal says why the edit that came with the token Refused did not count. The hold still waits.
	Refused string `json:"refused,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// StartedBy is set, durably, before the tool is called. It names the attempt.
	StartedBy string `json:"started_by,omitempty"`
}

// Written is the call's name as the cell wrote it, such as "tools.billing.refund".
func (c HeldCall) Written() string {
	if c.Builtin {
		return c.Name
	}
	return "tools." + c.Name
}

// Verdict is what was decided on a hold.
type Verdict struct {
	Approved bool `json:"approved"`
	// Expired means that nobody decided in time.
	Expired bool `json:"expired,omitempty"`
	// Cancelled means that its turn ended first.
	Cancelled bool `json:"cancelled,omitempty"`
	// Text is the edit, if there was one.
	Text   string    `json:"text,omitempty"`
	Reason string    `json:"reason,omitempty"`
	By     string    `json:"by,omitempty"`
	Token  string    `json:"token,omitempty"`
	At     time.Time `json:"at"`
}

// Delivery is one event on its way to one webhook.
type Delivery struct {
	Webhook string `json:"webhook"`
	// Event is "speech", "held", "failed" or "exhausted".
	Event string `json:"event"`
	// About is the id of the speech or the hold, for those events.
	About string `json:"about,omitempty"`
	Agent string `json:"agent,omitempty"`
	// Context is whom the speech, the hold or the turn was for.
	Context api.Context `json:"context,omitempty"`
	// Text is the speech, or the call that is held. Reason is why it is held, or why the turn ended.
	Text   string `json:"text,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Files go with the speech.
	Files []File `json:"files,omitempty"`
	// By is who approved the speech, if it was held.
	By string `json:"by,omitempty"`

	// Link opens the hold that a "held" event is about. It is kept only while the delivery is tried.
	// NeedsLink is set until the first attempt has stored it.
	Link      string `json:"link,omitempty"`
	NeedsLink bool   `json:"needs_link,omitempty"`

	// Attempts counts those that are known to have ended, and LastError is why the last one failed.
	Attempts  int    `json:"attempts"`
	LastError string `json:"last_error,omitempty"`
}

// Outcome is how a follow-up ended. It is also what runtime.result gives.
type Outcome struct {
	// Status is, for speech, "confirmed", "rejected" or "expired"; for a call, "completed", "error",
	// "unknown", "rejected" or "expired"; for a child, an [api.Status]; and for a delivery,
	// "delivered" or "failed".
	Status string `json:"status"`
	// Output is a tool's or a chain's result, or the value that an agent gave to runtime.finish.
	Output json.RawMessage `json:"output,omitempty"`
	Error  string          `json:"error,omitempty"`
	// Attachments are the pictures in a tool's result, and Files the same as the tool gave them. A child's
	// Files have the whole of what Said and Notes have cut.
	Attachments []llm.Attachment `json:"attachments,omitempty"`
	Files       []File           `json:"files,omitempty"`
	// Said and Notes are a child agent's.
	Said  []string  `json:"said,omitempty"`
	Notes string    `json:"notes,omitempty"`
	Usage api.Usage `json:"usage,omitzero"`
	At    time.Time `json:"at"`
}
