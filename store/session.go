package store

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
)

// Session is a conversation's row.
type Session struct {
	// Name is the session's workflow id.
	Name string `json:"session"`
	// ID is random, made of lower-case letters and digits. It tells this session from an earlier
	// one of the same name.
	ID string `json:"id"`
	Profile
	api.State
	// Usage sums the transcript's [RequestUsage] events, the pruned ones too.
	Usage api.Usage `json:"usage"`
	// Head is the Seq of the last event, or 0.
	Head int64 `json:"head"`
	// Pruned is the Seq of the last event that has been pruned, or 0. It is the Through of a [Compaction] that remains.
	Pruned int64 `json:"pruned_through,omitempty"`
	// Owner is the id of the only run that may write.
	Owner string `json:"run_id"`
	// Kernel is the kernel that ran the last cell. Any other has missed one, and must not be used.
	Kernel string `json:"-"`
	// Draft is the provider request that is under way, if one is.
	Draft     *Draft    `json:"-"`
	Settings  Settings  `json:"-"`
	CreatedAt time.Time `json:"created_at"`
	// UpdatedAt is the time of the last claim or commit.
	UpdatedAt time.Time `json:"updated_at"`
}

// Profile is what a session remembers from one turn to the next.
type Profile struct {
	Model string `json:"model"`
	// ModelSource is empty in a session that has had no turn since the store's format began to keep it.
	ModelSource ModelSource `json:"model_source,omitempty"`
	System      string      `json:"system,omitempty"`
	// Sandboxed means that the session has been opened by a worker with a sandbox, and needs one
	// from then on.
	Sandboxed bool `json:"sandboxed,omitempty"`
	// Agent names the worker's profile that the session runs under.
	Agent string `json:"agent,omitempty"`
	// Parent is the session that spawned this one.
	Parent string `json:"parent,omitempty"`
	// Context is the one that a caller gave last. A message that comes with none gets it.
	Context api.Context `json:"context,omitempty"`
}

// ModelSource says why a session has its model.
type ModelSource string

// The sources of a session's model.
const (
	ModelNamed   ModelSource = "named"   // a turn named it, so it stays
	ModelDefault ModelSource = "default" // it gives way to whichever the profile has
)

// Fence is what a writer believes of a session. If it is wrong, the write fails with ErrNotFound,
// ErrNotOwner or ErrConflict, checked in that order.
type Fence struct {
	Session string
	Run     string
	Head    int64
	// Status is checked only if it is set. A turn can end, or fall asleep, with no new event.
	Status api.Status
}

// Commit is one atomic change to a session.
type Commit struct {
	Fence
	// Op names the operation that made the events, so that it commits once. It may be empty.
	Op     string
	Events []Event
	// State, if set, replaces the session's.
	State *api.State
	// Context, if set, replaces the session's.
	Context api.Context
	// ReadThrough marks the inbox's messages as read, up to and including this Seq.
	ReadThrough int64
	// CloseExecution, if set, drops that execution and its calls from the ledger.
	CloseExecution string
	// FollowUps are filed, as by [FollowUps.FileFollowUps].
	FollowUps []FollowUp
}

// Draft is a provider request that has begun. If its worker dies, whoever finds the draft records
// the request's usage from it.
type Draft struct {
	// ID is the id that the request's [RequestUsage] event will have.
	ID      string       `json:"id"`
	Request RequestUsage `json:"request"`
	// Unreviewed means that whatever the response's cells say goes straight to a person, so that a follower may show
	// it as it is written.
	Unreviewed bool `json:"unreviewed,omitempty"`
}

// ChunkKind says which part of a response a chunk belongs to.
type ChunkKind string

// The parts of a response.
const (
	ChunkReasoning ChunkKind = "reasoning"
	ChunkContent   ChunkKind = "content"
	ChunkArguments ChunkKind = "arguments"
)

// Chunk is a piece of a draft.
type Chunk struct {
	Kind ChunkKind `json:"kind"`
	// Call is the position of the tool call whose arguments these are.
	Call int    `json:"call,omitempty"`
	Text string `json:"text"`
}

// InboxMessage is a message in an inbox.
type InboxMessage struct {
	// Seq is set by the store. It rises with each message of an inbox, and is above 0.
	Seq int64 `json:"-"`
	// Key makes delivery idempotent.
	Key string    `json:"-"`
	At  time.Time `json:"at"`
	// Late means that the message may have been sent ahead of some that were stored before it. It is read in the
	// order of At.
	Late bool `json:"late,omitempty"`
	UserMessage
}

// Execution is the ledger's record that a cell may have started.
type Execution struct {
	ID string
	// Kernel is the only kernel that may run the cell. With none, the cell is never to run.
	Kernel string
	// Notes is what the model must be told beside the cell's result.
	Notes []string
	Calls []Call
}

// ExecutionID names a cell by its response's event and its position there. The model's own call id would not do, as
// models reuse those.
func ExecutionID(response string, index int) string { return response + "." + strconv.Itoa(index) }

// Call is something that a cell asked of the worker, with the answer that it got.
type Call struct {
	// Seq is the call's own, from 1. Its negative marks that a tool with effects may have started.
	Seq    int
	Method string
	Args   json.RawMessage
	Reply  json.RawMessage
}

// ForkOwner is the prefix of the Owner of a fork, from when it is begun until its first turn.
const ForkOwner = "fork:"

// HalfForked reports whether the session is a fork that is still being copied, or whose copying was
// cut short. It lacks events, so no turn may claim it.
func (s Session) HalfForked() bool {
	return strings.HasPrefix(s.Owner, ForkOwner) && (s.Status == api.StatusRunning || s.Status == api.StatusFailed)
}

// Accounts keeps what a session may spend, and what its children have. These writes are not fenced,
// as children make them too.
type Accounts interface {
	// UpdateSettings changes the session's settings atomically, and returns them. It may call change more
	// than once. If change fails, nothing is written and its error is returned. The session's head
	// and UpdatedAt stay. It returns ErrNotFound if there is no such session.
	UpdateSettings(ctx context.Context, session string, change func(*Settings) error) (Settings, error)
	// Charge records all that a payer, one of the session's descendants, has used so far. It replaces that
	// payer's earlier total, unless that one counts more Requests. It does nothing if there is no
	// such session.
	Charge(ctx context.Context, session, payer string, total api.Usage) error
	// Charged sums the payers' totals for each of the sessions that has any.
	Charged(ctx context.Context, sessions ...string) (map[string]api.Usage, error)
}

// Settings are a session's present budget and result schema.
type Settings struct {
	Budget api.Budget `json:"budget,omitzero"`
	// Given means that the budget came with a turn's input, and not from the profile.
	Given bool `json:"given,omitempty"`
	// Since is when the budget's turn or period began, and Base what the session and its children had
	// used by then.
	Since time.Time `json:"since,omitzero"`
	Base  api.Usage `json:"base,omitzero"`

	// Turn names the turn that ResultSchema, and a budget with no period, are for.
	Turn         string     `json:"turn,omitempty"`
	ResultSchema api.Schema `json:"result_schema,omitempty"`
	// SchemaSince is when ResultSchema was given. The holds from then on are that turn's.
	SchemaSince time.Time `json:"schema_since,omitzero"`
	// Checkpoint is the Seq of a [Compaction] that a reader may start from, or 0.
	Checkpoint int64 `json:"checkpoint,omitempty"`
	// Applied is the blob that lists what has been applied to the session's [Folder], and AppliedAt the Seq of the
	// last cell's result at that time.
	Applied   string `json:"applied,omitempty"`
	AppliedAt int64  `json:"applied_at,omitempty"`
	// PendingPackages came with a turn's input, and are yet to be installed.
	PendingPackages api.Packages `json:"pending_packages,omitempty"`
	// Progress says, for followers, what an install of the session's packages is doing. It is empty between installs.
	Progress string `json:"progress,omitempty"`
}

// RenewsAt is the end of the budget's period, or zero if it has none.
func (s Settings) RenewsAt() time.Time {
	if s.Budget.Per == 0 {
		return time.Time{}
	}
	return s.Since.Add(time.Duration(s.Budget.Per))
}

// Spent is the tokens and dollars that count against the budget, given all that the session and its
// children have ever used.
func (s Settings) Spent(total api.Usage, now time.Time) api.Usage {
	if end := s.RenewsAt(); !end.IsZero() && !now.Before(end) {
		return api.Usage{}
	}
	return api.Usage{
		Tokens:          api.Tokens{InputTokens: total.InputTokens - s.Base.InputTokens, OutputTokens: total.OutputTokens - s.Base.OutputTokens},
		EstimatedTokens: total.EstimatedTokens - s.Base.EstimatedTokens,
		USD:             total.USD - s.Base.USD,
	}
}
