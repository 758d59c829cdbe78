package store

import (
	"context"

	"github.com/dormouse/dormouse/api"
)

// Lists reads what can grow without bound, a page at a time. Each method returns a page and the cursor of the
// next, which is empty after the last. A cursor names a place in the list and not a count, so it stays good
// while records come and go. One that the store did not make is an error that wraps starter.ErrInvalid.
type Lists interface {
	// ListSessions returns the sessions that match, the newest first.
	ListSessions(ctx context.Context, filter SessionFilter, page Page) ([]Session, string, error)
	// ListRuns returns the runs of one kind, the newest first.
	ListRuns(ctx context.Context, kind RunKind, page Page) ([]RunSummary, string, error)
	// ListRows returns a batch's rows in order: those that have one of the statuses, or with none, all. A page
	// ends early once it has some megabytes.
	ListRows(ctx context.Context, id string, statuses []api.Status, page Page) ([]Run, string, error)
}

// Page says which part of a list to read. Its zero value is the whole list.
type Page struct {
	// Cursor came with the page before. It is empty for the first.
	Cursor string
	// Limit is the most records that the page may have, or 0 for no limit.
	Limit int
}

// SessionFilter picks sessions. A field that is empty lets all pass.
type SessionFilter struct {
	Statuses      []api.Status
	Agent, Parent string
	// Search is a part of the name, the agent, the model, the reason or a value of the context, in any case.
	Search string
	// ByUpdate orders by UpdatedAt, in place of CreatedAt. A session that is updated while the pages are read then
	// moves to the first, and is missed.
	ByUpdate bool
}

// RunKind tells single runs from batches.
type RunKind string

// The kinds of run.
const (
	RunsAll     RunKind = ""
	RunsSingle  RunKind = "single"
	RunsBatches RunKind = "batches"
)
