package api

import (
	"encoding/json"
	"time"
)

// Status says where a turn, a chain or a task stands.
type Status string

// The statuses of a turn. Starting the session again goes on from any of them.
const (
	StatusRunning   Status = "running"
	StatusYielded   Status = "yielded"   // asleep in runtime.wait, or until a child ends or a person decides
	StatusCompleted Status = "completed" // the model has nothing more to do
	StatusExhausted Status = "exhausted" // max_steps or the budget is spent
	StatusTimeout   Status = "timeout"   // a model call outran step_timeout
	StatusCut       Status = "cut"       // three replies in a row stopped short, as at a token limit
	StatusRefused   Status = "refused"   // the model or its provider's filter would not reply
	StatusCancelled Status = "cancelled"
	StatusFailed    Status = "failed" // an error that retrying cannot mend
)

// Open reports whether a turn with this status has yet to end.
func (s Status) Open() bool { return s == StatusRunning || s == StatusYielded }

// Ended reports whether a turn, a chain or a task with this status is neither pending nor under way.
func (s Status) Ended() bool { return s != "" && s != StatusPending && !s.Open() }

// State is the answer to [QueryStatus].
type State struct {
	Status Status `json:"status"`
	// Step counts the turn's model calls, the one under way included.
	Step int `json:"step"`
	// Reason is what a yielded turn waits for, why a turn failed, was cut or was refused, or which budget
	// is spent.
	Reason string `json:"reason,omitempty"`
	// WakeAt is when a yielded turn's timer fires. It is zero when only a wake ends the wait.
	WakeAt time.Time `json:"wake_at,omitzero"`
}

// TurnResult is what [WorkflowAgentTurn] returns. A turn that fails or is cancelled carries it as
// the details of its error.
type TurnResult struct {
	Session string `json:"session"`
	Status  Status `json:"status"`
	Steps   int    `json:"steps"`
	// Said is the turn's confirmed speech. Past 256 KiB in all, the oldest messages give way to a
	// note; the transcript keeps every one.
	Said []string `json:"said"`
	// Sent names the files that went with it, up to 4 KiB of names.
	Sent []string `json:"sent,omitempty"`
	// SentOmitted counts the rest.
	SentOmitted int `json:"sent_omitted,omitempty"`
	// Notes is the model's last prose. It is a scratchpad, not speech.
	Notes string `json:"notes"`
	Usage Usage  `json:"usage"`
	// Files names the workspace files that the turn wrote: the first 1,000, or 64 KiB of names.
	Files []string `json:"files"`
	// FilesOmitted counts the rest.
	FilesOmitted int `json:"files_omitted,omitempty"`
	// Unsaved names what is in the workspace and in no snapshot, each with the reason. Files lacks it.
	Unsaved []string `json:"unsaved,omitempty"`
	// Warnings say what the model was not shown of the turn's messages, such as the middle of a long prompt.
	Warnings []string `json:"warnings,omitempty"`
	// Output is the value that the turn gave to runtime.finish, if it called that.
	Output json.RawMessage `json:"output,omitempty"`
	// Reason says why a turn was cut or refused, or which budget an exhausted one has spent. It is empty
	// if max_steps ended it.
	Reason string `json:"reason,omitempty"`
	// Unread means that the turn stopped short of a prompt or wake, which the next turn will read.
	Unread bool `json:"unread,omitempty"`
}

// Tokens is what a provider counted for one or more requests.
type Tokens struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// CachedTokens is the part of InputTokens that the provider had cached.
	CachedTokens int64 `json:"cached_tokens,omitempty"`
	// CacheWriteTokens is the part of InputTokens that it wrote to its cache.
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	// ReasoningTokens is the part of OutputTokens spent on reasoning.
	ReasoningTokens int64 `json:"reasoning_tokens,omitempty"`
}

// Usage sums provider requests, failed ones included.
type Usage struct {
	Tokens
	Requests int `json:"requests"`
	// Unreported counts the requests that came with no token counts, and so are not in the sums.
	Unreported int `json:"unreported_requests"`
	// EstimatedTokens stands in for those counts, where a budget needed them.
	EstimatedTokens int64 `json:"estimated_tokens,omitempty"`
	// USD is the cost of the requests whose model has a price.
	USD float64 `json:"usd,omitempty"`
}

// Total is the tokens that a [Budget] counts.
func (u Usage) Total() int64 { return u.InputTokens + u.OutputTokens + u.EstimatedTokens }

// Merge counts all of another sum.
func (u *Usage) Merge(other Usage) {
	u.Requests += other.Requests
	u.Unreported += other.Unreported
	u.InputTokens += other.InputTokens
	u.OutputTokens += other.OutputTokens
	u.CachedTokens += other.CachedTokens
	u.CacheWriteTokens += other.CacheWriteTokens
	u.ReasoningTokens += other.ReasoningTokens
	u.EstimatedTokens += other.EstimatedTokens
	u.USD += other.USD
}

// Add counts one request. Its tokens are nil if the provider reported none.
func (u *Usage) Add(t *Tokens) {
	if t == nil {
		u.Merge(Usage{Requests: 1, Unreported: 1})
		return
	}
	u.Merge(Usage{Requests: 1, Tokens: *t})
}
