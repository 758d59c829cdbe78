package sqlite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

func TestBlobsThatWereStagedBeforeMarksExistedAreStillCollected(t *testing.T) {
	path, ctx := newPath(t), t.Context()
	migrations, err := readMigrations()
	require.NoError(t, err)
	old, err := open(ctx, path, migrations[:4])
	require.NoError(t, err)
	for _, statement := range []string{
		`INSERT INTO sessions (session, id, owner, state, usage, created_at, updated_at) VALUES ('alice', 'a', 'run', '{}', '{}', 1, 1)`,
		`INSERT INTO blobs VALUES ('alice', 'staged', 1, x'00'), ('alice', 'put', 0, x'00')`,
	} {
		require.NoError(t, old.write(ctx, survivesCrash, func(c *conn) error { return c.exec(statement) }))
	}
	require.NoError(t, old.Close())

	s := mustOpen(t, path)
	require.NoError(t, s.SaveSnapshot(ctx, store.Fence{Session: "alice", Run: "run"}, store.Snapshot{KeepEarlier: true}, nil))

	left, err := read(ctx, s, func(c *conn) ([]string, error) { return collect(c, scanText, `SELECT hash FROM blobs`) })
	require.NoError(t, err)
	assert.Equal(t, []string{"put"}, left)
}
