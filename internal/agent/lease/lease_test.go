package lease

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// outage is a store that can be down.
type outage struct {
	store.Hosts
	down atomic.Bool
}

func (o *outage) RenewLease(ctx context.Context, lease store.Lease) error {
	if o.down.Load() {
		return assert.AnError
	}
	return o.Hosts.RenewLease(ctx, lease)
}

func TestAnotherHostIsGoneOnlyToAMemberThatHasHadNoTrouble(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	synctest.Test(t, func(t *testing.T) {
		db, err := sqlite.Open(t.Context(), path)
		require.NoError(t, err)
		defer db.Close()
		hosts := &outage{Hosts: db}
		m := &Member{Config: Config{
			Store: hosts, Host: "A", Queue: "q", Room: func() int { return 1 }, Logger: slog.New(slog.DiscardHandler),
			Reachable: func(context.Context) error { return nil },
		}}
		require.NoError(t, m.Renew(t.Context(), Term))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go m.Keep(ctx)
		renewB := func() {
			for _, queue := range []string{"q", "another"} { // Two workers share its data folder.
				b := &Member{Config: Config{Store: db, Host: "B", Queue: queue, Room: func() int { return 5 }}}
				require.NoError(t, b.Renew(ctx, Term))
			}
		}
		thereAfter := func(d time.Duration) bool {
			time.Sleep(d + time.Millisecond)
			_, there, err := m.Lookup(ctx, "B")
			require.NoError(t, err)
			return there
		}

		assert.False(t, thereAfter(0), "it has never had a lease")
		renewB()
		assert.True(t, thereAfter(Term-time.Second))
		assert.Equal(t, []string{"B", "A", "B"}, []string{m.Place("B"), m.Place(""), m.Roomiest()})
		assert.False(t, thereAfter(4*time.Second))
		assert.Empty(t, m.Place("B"), "alone, it needs no queue of its own")

		renewB()
		hosts.down.Store(true)
		assert.True(t, thereAfter(time.Minute), "it cannot tell")
		assert.True(t, m.ValidUntil().Before(time.Now()))
		hosts.down.Store(false)
		assert.True(t, thereAfter(sureAfterTrouble-time.Second), "the other may be about to come back")
		assert.False(t, thereAfter(3*time.Second))
	})
}
