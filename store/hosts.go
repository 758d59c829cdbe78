package store

import (
	"context"
	"time"
)

// Hosts keeps a lease for each data folder whose worker shares the store with others. Leases go by the
// store's clock, so the hosts' own need not agree.
type Hosts interface {
	// RenewLease replaces the host's lease with one that has lease.Left to run. The host acts on that
	// lease, so no failover may undo it. It may drop the leases that ran out over a day ago.
	RenewLease(ctx context.Context, lease Lease) error
	// Leases returns all of them in order of Host, those that have run out too.
	Leases(ctx context.Context) ([]Lease, error)
	// Identity returns a random name that the store keeps for life, and makes on first use.
	Identity(ctx context.Context) (string, error)
}

// Lease says that a worker runs a host's kernels, for a time.
type Lease struct {
	// Host names the holder. A worker gives QUEUE@HOST, its host's own task queue, so that a data folder
	// has a lease for each queue that it serves. HOST starts the id of each of the folder's kernels.
	Host string `json:"host"`
	// Queue is the task queue that its worker shares with others.
	Queue string `json:"task_queue"`
	// Room is how many more kernels it could start. It is negative for a worker that is stopping.
	Room int `json:"room"`
	// Left is how long the lease has to run. It is negative once it has run out.
	Left time.Duration `json:"-"`
}
