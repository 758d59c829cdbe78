package store

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/api"
)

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
