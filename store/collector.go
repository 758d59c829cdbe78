package store

import (
	"context"
	"time"
)

// Collector is what a [Store] must be as well, to be pruned. Both back ends are.
//
// Each Expire method deletes a thing unless it has been written to since a time, and reports whether it
// did. So a caller who has found that the thing has ended cannot delete one that has begun again since.
// A back end may take a write in the second before that time for a later one.
type Collector interface {
	// ExpireSession is [Sessions.DeleteSession]. A claim, a commit, a message and a blob that is put count
	// as writes. A session with an unread message stays, however old.
	ExpireSession(ctx context.Context, session string, before time.Time) (bool, error)
	// ExpireRun is [Runs.DeleteRun]. An update of the run and a blob that is put for it count as writes.
	ExpireRun(ctx context.Context, id string, before time.Time) (bool, error)
	// ExpireTrajectory is [Trajectories.DeleteTrajectory].
	ExpireTrajectory(ctx context.Context, id string, before time.Time) (bool, error)
	// Unclaimed lists the names that have an inbox or blobs and no session, and were last written to
	// before a time. Those of [RunBlobs] are among them.
	Unclaimed(ctx context.Context, before time.Time) ([]string, error)
	// OwnsRun reports whether deleting a run would touch nothing that another program made.
	OwnsRun(ctx context.Context, id string) (bool, error)
	// Tidy frees the space that nothing refers to, but for what was written since a time. That must be
	// further back than any write takes.
	Tidy(ctx context.Context, before time.Time) error
}
