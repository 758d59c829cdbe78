package mongo

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/store/storetest"
)

func newSQLite(t *testing.T) *sqlite.Store {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func TestAnImportThatIsCutShortAgainAndAgainEndsWhole(t *testing.T) {
	t.Parallel()
	from, url := newSQLite(t), emptyStore(t)
	var (
		left atomic.Int64 // inserts, until the import is cut short
		cut  context.CancelFunc
	)
	to := openAt(t, url, options.Client().SetMonitor(&event.CommandMonitor{
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
			if e.CommandName == "insert" && left.Add(-1) == 0 {
				cut()
			}
		},
	}))
	storetest.RunCopy(t, from, func() store.Store {
		for inserts := int64(1); ; inserts++ {
			ctx, cancel := context.WithCancel(t.Context())
			cut = cancel
			left.Store(inserts)
			got, err := to.Import(ctx, from)
			if cancel(); err != nil {
				require.ErrorIs(t, err, context.Canceled)
				continue
			}
			assert.Greater(t, inserts, int64(3))
			assert.Equal(t, Imported{Sessions: 3, Templates: 1, Chains: 1, Runs: 1, Rows: 2, Trajectories: 1}, got)
			return openAt(t, url)
		}
	})
	_, err := to.Import(t.Context(), from)
	assert.ErrorIs(t, err, ErrOccupied, "a copy that has moved on is not written over")
}

func TestAnImportWritesNothingIfANameIsTaken(t *testing.T) {
	t.Parallel()
	from, to := newSQLite(t), newStore(t)
	_, err := from.Claim(t.Context(), "alice", "run", store.Profile{})
	require.NoError(t, err)
	require.NoError(t, from.PutTemplate(t.Context(), api.Template{Name: "summary", UserPromptDefault: "ours"}))
	require.NoError(t, to.PutTemplate(t.Context(), api.Template{Name: "summary", UserPromptDefault: "theirs"}))

	_, err = to.Import(t.Context(), from)
	assert.ErrorIs(t, err, ErrOccupied)
	assert.ErrorContains(t, err, `template "summary"`)
	assert.Zero(t, count(t, to.sessions))
}
