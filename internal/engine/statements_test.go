package engine

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

// Queries are begun, read and closed in any order, while others push them out of the cache.
func TestKeptStatementsDoNotDisturbEachOther(t *testing.T) {
	db := sql.OpenDB(keepingConnector{new(sqlite.Driver), ":memory:"})
	defer db.Close()
	ctx := t.Context()
	conn, err := db.Conn(ctx)
	require.NoError(t, err)
	defer conn.Close()

	type cursor struct {
		*sql.Rows
		next int
	}
	seeded.Check(t, func(t *rapid.T) {
		var open []*cursor
		defer func() {
			for _, c := range open {
				require.NoError(t, c.Close())
			}
		}()
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				from := rapid.IntRange(0, 1000).Draw(t, "from")
				//nolint:rowserrcheck // It has no end, so Next must always succeed.
				rows, err := conn.QueryContext(ctx, `WITH RECURSIVE c(n) AS (SELECT ? UNION ALL SELECT n + 1 FROM c) SELECT n FROM c`, from)
				require.NoError(t, err)
				open = append(open, &cursor{rows, from})
			},
			"read": func(t *rapid.T) {
				for _, c := range open {
					var n int
					require.True(t, c.Next())
					require.NoError(t, c.Scan(&n))
					require.Equal(t, c.next, n)
					c.next++
				}
			},
			"close": func(t *rapid.T) {
				if len(open) > 0 {
					require.NoError(t, open[len(open)-1].Close())
					open = open[:len(open)-1]
				}
			},
			"crowd": func(t *rapid.T) {
				for n := range rapid.SampledFrom([]int{1, 1, 1, keptStatements}).Draw(t, "others") {
					_, err := conn.ExecContext(ctx, fmt.Sprint("SELECT ", n))
					require.NoError(t, err)
				}
			},
		})
	})

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = conn.ExecContext(ended, "SELECT 1")
	require.ErrorIs(t, err, context.Canceled)
}

// A database in memory lasts only as long as its connection.
func TestACancelledTransactionLeavesTheConnectionOpen(t *testing.T) {
	db := sql.OpenDB(keepingConnector{new(sqlite.Driver), ":memory:"})
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err := db.ExecContext(t.Context(), "CREATE TABLE nuts (kind)")
	require.NoError(t, err)

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	tx, err := db.BeginTx(ctx, nil)
	require.NoError(t, err)
	_, err = tx.ExecContext(ctx, "INSERT INTO nuts VALUES ('hazel')")
	require.NoError(t, err)
	hangUp()

	var count int
	require.NoError(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM nuts").Scan(&count))
	require.Zero(t, count)
}
