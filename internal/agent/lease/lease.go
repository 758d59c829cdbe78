// Package lease lets the workers of a cluster tell which hosts are still there, and so which kernels are. Each
// host keeps renewing a lease in the store. The package may not import Temporal.
package lease

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/store"
)

const (
	// Term is how long a lease runs. A host that has been silent for longer is taken for gone.
	Term       = 8 * time.Second
	renewEvery = 2 * time.Second
	retryEvery = 500 * time.Millisecond
	// margin allows for the time between reading the lease and acting on it.
	margin = time.Second
	// A member takes another's lease to have run out only when it has had its own for a while. After
	// trouble that is longer, as the others have likely had the same, and may be slower to reconnect.
	sureAfterStart   = 2 * renewEvery
	sureAfterTrouble = 20 * time.Second
	// cutOffAfter is how long a host keeps its lease while it cannot be given work.
	cutOffAfter = 30 * time.Second
)

// Config describes a member's host.
type Config struct {
	Store       store.Hosts
	Host, Queue string
	// Room says how many more kernels the host could start.
	Room func() int
	// Reachable fails if the host cannot be given work.
	Reachable func(context.Context) error
	Logger    *slog.Logger
}

// Member is one host's view of the cluster.
type Member struct {
	Config
	draining atomic.Bool

	mu sync.Mutex
	// until is when the member's own lease runs out, less the margin.
	until time.Time
	// sureFrom is when the member may begin to take other hosts for gone.
	sureFrom time.Time
	// peers is the leases as they were at the last renewal.
	peers []store.Lease
}

// Keep renews the lease until ctx ends.
func (m *Member) Keep(ctx context.Context) {
	reached := time.Now()
	failing := false
	for {
		pause := renewEvery
		if failing {
			pause = retryEvery
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		probe, cancel := context.WithTimeout(ctx, time.Second)
		err := m.Reachable(probe)
		cancel()
		if err == nil {
			reached = time.Now()
		}
		if time.Since(reached) < cutOffAfter {
			err = m.Renew(ctx, Term)
		}
		if err != nil && !failing && ctx.Err() == nil {
			m.Logger.Warn("could not renew this host's lease: if that lasts, other hosts take its sessions over", "error", err)
		}
		failing = err != nil
	}
}

// Renew takes the lease for a term from now.
func (m *Member) Renew(ctx context.Context, term time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, Term)
	defer cancel()
	asked := time.Now()
	lease := store.Lease{Host: Queue(m.Queue, m.Host), Queue: m.Queue, Room: -1, Left: term}
	if !m.draining.Load() {
		lease.Room = m.Room()
	}
	if err := m.Store.RenewLease(ctx, lease); err != nil {
		return err
	}
	peers, err := m.leases(ctx)

	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); m.until.IsZero() {
		m.sureFrom = now.Add(sureAfterStart)
	} else if now.After(m.until.Add(-renewEvery)) { // This renewal was so late that the same trouble may have cost others their leases.
		m.sureFrom = now.Add(sureAfterTrouble)
	}
	m.until = asked.Add(term - margin)
	if err == nil {
		m.peers = peers
	}
	return err
}

// leases returns those of the member's task queue, each under its host's bare name. A host that serves
// only other queues will never be sent this one's work.
func (m *Member) leases(ctx context.Context) (own []store.Lease, _ error) {
	all, err := m.Store.Leases(ctx)
	for _, lease := range all {
		if host, ok := strings.CutPrefix(lease.Host, Queue(m.Queue, "")); ok && lease.Queue == m.Queue {
			lease.Host = host
			own = append(own, lease)
		}
	}
	return own, err
}

// Drain tells the other hosts, from the next renewal on, that this one takes no more sessions.
func (m *Member) Drain() { m.draining.Store(true) }

// ValidUntil is the time before which no other host will take this one for gone.
func (m *Member) ValidUntil() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.until
}

// Lookup asks the store whether another host is still there. In doubt it says yes.
func (m *Member) Lookup(ctx context.Context, host string) (_ store.Lease, there bool, _ error) {
	sure := m.sure()
	leases, err := m.leases(ctx)
	i := slices.IndexFunc(leases, func(l store.Lease) bool { return l.Host == host })
	if err != nil || i < 0 {
		return store.Lease{}, false, err
	}
	return leases[i], leases[i].Left > 0 || !sure || !m.sure(), nil
}

// sure reports whether the member has had its own lease long enough to believe that another's has run out.
func (m *Member) sure() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	return now.After(m.sureFrom) && now.Before(m.until.Add(-renewEvery))
}

// Place says, from the leases as they were at the last renewal, which host should run the next cell of a session whose
// last ran on home. It is "" for any, as when there is only one.
func (m *Member) Place(home string) string {
	others := m.others()
	if len(others) == 0 {
		return ""
	}
	if slices.ContainsFunc(others, func(l store.Lease) bool { return l.Host == home }) {
		return home
	}
	return m.Host
}

// Roomiest returns the other host that has the most room, or "" if none has any.
func (m *Member) Roomiest() (host string) {
	room := 0
	for _, lease := range m.others() {
		if lease.Room > room {
			host, room = lease.Host, lease.Room
		}
	}
	return host
}

func (m *Member) others() []store.Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.peers), func(l store.Lease) bool { return l.Host == m.Host || l.Left <= 0 })
}

// Queue is the task queue that only one host polls, beside the one that it shares.
func Queue(shared, host string) string { return shared + "@" + host }

// IsHostQueue reports whether a task queue's name is of the kind that [Queue] makes.
func IsHostQueue(queue string) bool { return strings.Contains(queue, "@") }
