package engine

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/server/schema"
	"go.temporal.io/server/schema/sqlite"
)

// sinceOlder is what formats would be, had the first been that of an older server.
var sinceOlder = []int{6, formats[len(formats)-1]}

func openFile(t *testing.T, file string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", file)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// olderFile has an older server's real schema, and an open workflow in the two tables that have changed since.
func olderFile(t *testing.T) (string, *sql.DB) {
	t.Helper()
	script, err := os.ReadFile("testdata/schema-0.6.sql")
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), databaseFile)
	db := openFile(t, file)
	_, err = db.Exec("BEGIN;" + string(script) + `
		INSERT INTO current_executions (shard_id, namespace_id, workflow_id, run_id, create_request_id, state, status, last_write_version)
			VALUES (1, x'01', 'alice', x'02', 'request', 2, 1, 0);
		INSERT INTO executions_visibility (namespace_id, run_id, start_time, execution_time, workflow_id, workflow_type_name, status, encoding, search_attributes)
			VALUES ('n', 'r', '2025-01-02 03:04:05+00:00', '2025-01-02 03:04:05+00:00', 'alice', 'AgentTurn', 1, 'Proto3',
				'{"Keyword01": "yielded", "Text01": "a long nap"}');
		PRAGMA user_version = 1;
		COMMIT`)
	require.NoError(t, err)
	return file, db
}

func column(t *testing.T, db *sql.DB, query string) (values []string) {
	t.Helper()
	rows, err := db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

// shape lists the format, and every table, column, index and trigger.
func shape(t *testing.T, db *sql.DB) []string {
	t.Helper()
	return column(t, db, `
		SELECT concat_ws(' ', s.type, s.name, c.name, c.type, c."notnull", c.dflt_value, c.pk, c.hidden)
		FROM sqlite_schema s LEFT JOIN pragma_table_xinfo(s.name) c
		UNION SELECT 'format ' || user_version FROM pragma_user_version
		ORDER BY 1`)
}

func TestOlderFileGetsTheShapeOfANewOneAndKeepsItsRows(t *testing.T) {
	file, db := olderFile(t)
	fresh := filepath.Join(t.TempDir(), databaseFile)
	require.NoError(t, ensureSchema(t.Context(), fresh, sinceOlder))
	want := shape(t, openFile(t, fresh))
	// Temporal's update 0.7 lets this column be null, as it is in the rows that were there.
	want[slices.Index(want, "table current_executions data MEDIUMBLOB 1 0 0")] = "table current_executions data MEDIUMBLOB 0 0 0"
	require.NotEqual(t, want, shape(t, db))

	require.NoError(t, ensureSchema(t.Context(), file, sinceOlder))
	assert.Equal(t, want, shape(t, db))
	assert.Equal(t, []string{"alice"}, column(t, db, "SELECT workflow_id FROM current_executions"))
	assert.Equal(t, []string{"alice yielded 2025-01-02 03:04:05+00:00"}, column(t, db, `
		SELECT concat_ws(' ', workflow_id, Keyword01, start_time) FROM executions_visibility
		WHERE rowid IN (SELECT rowid FROM executions_visibility_fts_text('nap'))`))

	assert.ErrorContains(t, ensureSchema(t.Context(), file, sinceOlder[:1]), "a newer dormouse wrote it")
}

func TestFailedMigrationChangesNothing(t *testing.T) {
	file, db := olderFile(t)
	_, err := db.Exec("CREATE TABLE earlier_visibility (in_the_way)")
	require.NoError(t, err)
	before := shape(t, db)

	assert.ErrorContains(t, ensureSchema(t.Context(), file, sinceOlder), "rebuild the visibility table")
	assert.Equal(t, before, shape(t, db))
}

func TestLastFormatIsTheServers(t *testing.T) {
	digests := map[int]string{1: "5f52b2917ee755a3"}

	digest := sha256.New()
	for _, name := range []string{"sqlite/v3/temporal/schema.sql", visibilityScript} {
		script, err := fs.ReadFile(schema.Assets(), name)
		require.NoError(t, err)
		digest.Write(script)
	}
	const advice = "the server's schema has changed: append its version to formats, and add its digest here"
	assert.Equal(t, sqlite.Version, fmt.Sprint("0.", formats[len(formats)-1]), advice)
	assert.Equal(t, digests[len(formats)], fmt.Sprintf("%.8x", digest.Sum(nil)), advice)
}
