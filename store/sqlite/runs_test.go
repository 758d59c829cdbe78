package sqlite

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

func pendingRows(count int, vars api.Vars) (rows []store.Run) {
	for i := range count {
		rows = append(rows, store.Run{RunKey: store.RunKey{ID: "job", Row: i + 1}, Chain: api.Chain{Status: api.StatusPending}, Vars: vars})
	}
	return rows
}

// copyInFormat returns the path of a store of an older format, with all that it can hold of another.
func copyInFormat(t *testing.T, from string, format int) string {
	t.Helper()
	migrations, err := readMigrations()
	require.NoError(t, err)
	old, err := open(t.Context(), newPath(t), migrations[:format])
	require.NoError(t, err)
	copies, err := read(t.Context(), old, func(c *conn) ([]string, error) {
		return collect(c, scanText, `
			SELECT format('INSERT INTO main.%s SELECT %s FROM newer.%s;', t.name, group_concat(c.name ORDER BY c.cid), t.name)
			FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name`)
	})
	require.NoError(t, errors.Join(err, old.Close()))
	require.NoError(t, outsider(t, old.path, "ATTACH '"+from+"' AS newer;"+strings.Join(copies, "")).Close())
	return old.path
}

func TestAStoreFromBeforeChainsOpensWhole(t *testing.T) {
	t.Parallel()
	path, ctx := newStorePath(t), t.Context()
	old := mustOpen(t, path)
	require.NoError(t, claim(ctx, old, "alice"))
	require.NoError(t, step(ctx, old, &store.Fence{Session: "alice", Run: "run"}))
	_, err := old.Deliver(ctx, "alice", []store.InboxMessage{{Key: "k"}})
	require.NoError(t, err)
	hash, err := old.PutBlob(ctx, "alice", []byte("data"))
	require.NoError(t, err)
	contents := func(s *Store) []any {
		session, err := s.Session(ctx, "alice")
		require.NoError(t, err)
		events, err := s.Events(ctx, "alice", 0, 10)
		require.NoError(t, err)
		require.Len(t, events, 3)
		messages, err := s.Inbox(ctx, "alice")
		require.NoError(t, err)
		blob, err := s.Blob(ctx, "alice", hash)
		require.NoError(t, err)
		return []any{session, events, messages, blob}
	}
	before := contents(old)
	require.NoError(t, old.Close())

	s := mustOpen(t, copyInFormat(t, path, 1))
	assert.Equal(t, before, contents(s))
	assert.NoError(t, s.AddRows(ctx, pendingRows(1, nil)))
}

func TestTakingARowSearchesAnIndex(t *testing.T) {
	t.Parallel()
	s, ctx := mustOpen(t, newStorePath(t)), t.Context()
	require.NoError(t, s.AddRows(ctx, pendingRows(2, nil)))
	_, err := s.TakeRow(ctx, "job", "owner")
	require.NoError(t, err)

	var plans []string
	require.NoError(t, s.writer.lend(ctx, func(c *conn) error {
		for _, query := range slices.Collect(maps.Keys(c.statements)) {
			if strings.Contains(query, "id = ?") {
				plans = append(plans, planOf(t, c, query)...)
			}
		}
		return nil
	}))
	assert.NotRegexp(t, `SCAN|TEMP B-TREE`, plans)
	assert.Regexp(t, `pending_rows \(id=\? AND row>\?\)`, plans)
	assert.Regexp(t, `running_rows \(id=\? AND owner=\? AND row>\?\)`, plans)
}

func TestListingCountingAndRequeueingNeedNoBodies(t *testing.T) {
	t.Parallel()
	path, ctx := newStorePath(t), t.Context()
	s := mustOpen(t, path)
	require.NoError(t, s.AddRows(ctx, pendingRows(2, nil)))
	_, err := s.UpdateRun(ctx, store.RunKey{ID: "job"}, func(*store.Run) error { return nil })
	require.NoError(t, err)
	_, err = s.TakeRow(ctx, "job", "owner")
	require.NoError(t, err)
	outsider(t, path, `DROP TABLE run_bodies`)

	require.NoError(t, s.RequeueRows(ctx, "job"))
	tally, err := s.Tally(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, api.Tally{Rows: 2}, tally)
	runs, err := s.Runs(ctx, "", 0)
	require.NoError(t, err)
	assert.Len(t, runs, 1)
}

func TestAPageOfLargeRowsEndsEarly(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, newStorePath(t))
	require.NoError(t, s.AddRows(t.Context(), pendingRows(3, api.Vars{"text": strings.Repeat("x", pageBytes/2)})))
	page, err := s.Rows(t.Context(), "job", 0, 100)
	require.NoError(t, err)
	assert.Equal(t, 2, page[len(page)-1].Row)
}

func TestAChainThatCouldNotBeReadBackIsNotPut(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, newStorePath(t))
	assert.ErrorContains(t, s.PutChain(t.Context(), api.Chain{Name: "x", Status: "odd"}), `chain "x": status`)
	chains, err := s.Chains(t.Context())
	require.NoError(t, err)
	assert.Empty(t, chains)
}
