package store

import (
	"context"

	"github.com/dormouse/dormouse/api"
)

// Library keeps templates and chains by name. Putting one replaces any of the same name, lists are
// in order of name, and a name that is not there gives ErrNotFound.
type Library interface {
	PutTemplate(ctx context.Context, template api.Template) error
	Template(ctx context.Context, name string) (api.Template, error)
	Templates(ctx context.Context) ([]api.Template, error)
	DeleteTemplate(ctx context.Context, name string) error

	PutChain(ctx context.Context, chain api.Chain) error
	Chain(ctx context.Context, name string) (api.Chain, error)
	Chains(ctx context.Context) ([]api.Chain, error)
	DeleteChain(ctx context.Context, name string) error
}

// Runs keeps the runs of chains, and the rows of those that are batches. Neither has a size limit.
type Runs interface {
	// UpdateRun reads a run or a row, has change alter it, and writes it, all as one step. One that
	// is absent comes to change with only its key set. If change returns an error, nothing is
	// written and that error is returned. Change may be called more than once, and must not call
	// the store. The store sets the times, and returns what it wrote.
	UpdateRun(ctx context.Context, key RunKey, change func(*Run) error) (Run, error)
	// Run returns a run or a row, or ErrNotFound.
	Run(ctx context.Context, key RunKey) (Run, error)
	// Runs lists up to limit runs, and no rows. With a status it lists those that have it, the
	// highest priority first and then the oldest. With none it lists all, the newest first. A limit
	// of 0 is none.
	Runs(ctx context.Context, status api.Status, limit int) ([]RunSummary, error)
	// DeleteRun removes a run with its rows and its blobs. It returns ErrNotFound if it has none of these.
	DeleteRun(ctx context.Context, id string) error
}

// Rows keeps the rows of batches. A row needs no run.
type Rows interface {
	// AddRows adds each row that is absent. A crash may leave only the first few added.
	AddRows(ctx context.Context, rows []Run) error
	// Rows returns, in order, up to limit rows whose number is above after. It may stop early once
	// it has some megabytes, so only an empty page is the end.
	Rows(ctx context.Context, id string, after, limit int) ([]Run, error)
	// TakeRow returns the running row that owner has. If there is none, it makes the first pending
	// row running and owner's, and returns that. With neither it returns ErrNotFound. That need not
	// survive a power cut until the row is next updated.
	TakeRow(ctx context.Context, id, owner string) (Run, error)
	// RequeueRows makes each row that has not completed pending, with no owner. All else in it stays.
	RequeueRows(ctx context.Context, id string) error
	// TrimRows deletes the rows whose number is above keep. A crash may leave some of them.
	TrimRows(ctx context.Context, id string, keep int) error
	// Tally counts the rows and sums their usage, without reading them whole.
	Tally(ctx context.Context, id string) (api.Tally, error)
}

// RunBlobs is the name that a run's blobs are kept under in [Blobs]. No session can have it.
func RunBlobs(id string) string { return "run\t" + id }
