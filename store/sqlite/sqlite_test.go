package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/storetest"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(writerVariable); path != "" {
		fmt.Fprintln(os.Stderr, writeForever(path, os.Args[1]))
		os.Exit(1)
	}
	if os.Getenv(prunerVariable) != "" {
		fmt.Fprintln(os.Stderr, pruneAndDie(os.Getenv(prunerVariable), os.Args[1], os.Args[2]))
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

func newPath(t testing.TB) string {
	t.Helper()
	return filepath.Join(t.TempDir(), "store.db")
}

// emptyStore is the file of a store that holds nothing. To copy it is far quicker than to migrate.
var emptyStore = sync.OnceValues(func() ([]byte, error) {
	folder, err := os.MkdirTemp("", "store")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	s, err := Open(context.Background(), filepath.Join(folder, "store.db"))
	if err != nil {
		return nil, err
	}
	if err := s.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(s.path)
})

// newStorePath returns the path of a store that holds nothing.
func newStorePath(t testing.TB) string {
	t.Helper()
	data, err := emptyStore()
	require.NoError(t, err)
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func mustOpen(t testing.TB, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// outsider runs SQL on a connection that is not a store's, as another program would. The connection
// stays open, with any lock that it took.
func outsider(t *testing.T, path, script string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(script)
	require.NoError(t, err)
	return db
}

func claim(ctx context.Context, s *Store, session string) error {
	_, err := s.Claim(ctx, session, "run", store.Profile{})
	return err
}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Store { return mustOpen(t, newStorePath(t)) })
}

func TestCollector(t *testing.T) {
	t.Parallel()
	storetest.RunCollector(t, func(t *testing.T) store.Store { return mustOpen(t, newStorePath(t)) })
}

func TestConformanceOfTwoStoresOnOneFile(t *testing.T) {
	t.Parallel()
	storetest.RunShared(t, func(t *testing.T) (store.Store, store.Store) {
		path := newStorePath(t)
		return mustOpen(t, path), mustOpen(t, path)
	})
}

func TestAnyPathMakesAPrivateStoreOfThatName(t *testing.T) {
	for _, name := range []string{"a b.db", "what?mode=memory", "#1", "100%41", ":memory:", "file:x", "眠り鼠", "new/folder/s.db"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			require.NoError(t, claim(t.Context(), mustOpen(t, name), "alice"))
			for _, suffix := range []string{"", "-wal", "-shm"} {
				info, err := os.Stat(name + suffix)
				require.NoError(t, err)
				assert.Equal(t, os.FileMode(0o600), info.Mode())
			}
		})
	}
}

func TestAPathThatCannotBeAStoreGetsAFix(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	_, err := Open(t.Context(), folder)
	assert.ErrorContains(t, err, folder)
	assert.ErrorContains(t, err, "check that it is a file")

	file := filepath.Join(folder, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err = Open(t.Context(), filepath.Join(file, "store.db"))
	assert.ErrorContains(t, err, "choose a folder")
}

func TestLookingDoesNotWaitForAWriter(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	require.NoError(t, claim(t.Context(), mustOpen(t, path), "alice"))
	outsider(t, path, "BEGIN IMMEDIATE; DELETE FROM sessions")

	s := mustOpen(t, path)
	sessions, err := s.Sessions(t.Context())
	require.NoError(t, err)
	assert.Len(t, sessions, 1)
	_, err = s.Deliver(t.Context(), "alice", nil)
	assert.NoError(t, err)
}

func TestAWriteWaitsForALockButNotForever(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	s := mustOpen(t, path)
	holder := outsider(t, path, "BEGIN IMMEDIATE")

	s.lockWait = 0
	err := claim(t.Context(), s, "alice")
	assert.ErrorContains(t, err, path)
	assert.ErrorContains(t, err, "end that process")

	s.lockWait = time.Hour
	waited := make(chan error)
	go func() { waited <- claim(t.Context(), s, "alice") }()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, claim(ctx, s, "bob"), context.DeadlineExceeded)

	require.NoError(t, holder.Close())
	assert.NoError(t, <-waited)
}

func TestAFullDiskIsExplainedAndOutlived(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	s := mustOpen(t, path)
	limitPages := func(pages string) {
		require.NoError(t, s.writer.lend(t.Context(), func(c *conn) error { return c.script("PRAGMA max_page_count = " + pages) }))
	}
	data := make([]byte, 1<<20)

	limitPages("100") // SQLite reports this as it does a full disk.
	_, err := s.PutBlob(t.Context(), "alice", data)
	assert.ErrorContains(t, err, path)
	assert.ErrorContains(t, err, "free some space")

	limitPages("100000")
	_, err = s.PutBlob(t.Context(), "alice", data)
	assert.NoError(t, err)
}

func TestOnlyDraftsSkipTheSync(t *testing.T) {
	t.Parallel()
	const normal, full = 1, 2
	s, ctx := mustOpen(t, newStorePath(t)), t.Context()
	syncOf := func(err error) (level int) {
		require.NoError(t, err)
		require.NoError(t, s.writer.lend(ctx, func(c *conn) error {
			return c.raw.QueryRowContext(ctx, "PRAGMA synchronous").Scan(&level)
		}))
		return level
	}
	fence := store.Fence{Session: "alice", Run: "run"}
	for name, write := range map[string]func() (any, error){
		"Claim":   func() (any, error) { return s.Claim(ctx, "alice", "run", store.Profile{}) },
		"Append":  func() (any, error) { return s.Append(ctx, store.Commit{Fence: fence}) },
		"Deliver": func() (any, error) { return s.Deliver(ctx, "alice", []store.InboxMessage{{Key: "k"}}) },
		"Begin":   func() (any, error) { return s.BeginExecution(ctx, fence, store.Execution{ID: "y"}) },
		"Call":    func() (any, error) { return s.RecordCall(ctx, "alice", "x", store.Call{}) },
		"PutBlob": func() (any, error) { return s.PutBlob(ctx, "alice", nil) },
		"Delete":  func() (any, error) { return nil, s.DeleteSession(ctx, "alice") },
	} {
		require.NoError(t, claim(ctx, s, "alice"))
		_, err := s.BeginExecution(ctx, fence, store.Execution{ID: "x"})
		require.NoError(t, err)
		assert.Equal(t, normal, syncOf(s.StartDraft(ctx, fence, store.Draft{ID: "d"})))
		assert.Equal(t, normal, syncOf(s.ExtendDraft(ctx, "alice", "d", []store.Chunk{{Text: "x"}})))
		_, err = write()
		assert.Equal(t, full, syncOf(err), name)
	}
}

func TestAClosedStoreSaysSo(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, newStorePath(t))
	require.NoError(t, s.Close())
	assert.ErrorIs(t, claim(t.Context(), s, "alice"), errClosed)
	_, err := s.Sessions(t.Context())
	assert.ErrorIs(t, err, errClosed)
}

func TestDeleteKnowsEveryTable(t *testing.T) {
	t.Parallel()
	tables, err := read(t.Context(), mustOpen(t, newStorePath(t)), func(c *conn) ([]string, error) {
		return collect(c, scanText, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`)
	})
	require.NoError(t, err)
	assert.ElementsMatch(t, tables, append([]string{"templates", "chains", "agents", "runs", "run_bodies", "trajectories", "leases", "identity"}, sessionTables...))
}
