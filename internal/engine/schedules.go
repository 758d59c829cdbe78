package engine

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
)

// MayHaveSchedules reports, without starting an engine, whether the data folder's Temporal holds any
// schedule. In doubt it says yes.
func MayHaveSchedules(ctx context.Context, dataDir string) bool {
	file := filepath.Join(dataDir, databaseFile)
	if _, err := os.Stat(file); os.IsNotExist(err) {
		return false
	}
	db, err := sql.Open("sqlite", "file:"+uriPath(file)+"?mode=ro")
	if err != nil {
		return true
	}
	defer db.Close()
	// A schedule is an open execution in a division of its own, which keeps it out of lists of workflows.
	const query = "SELECT EXISTS (SELECT 1 FROM executions_visibility WHERE status = 1 AND TemporalNamespaceDivision IS NOT NULL)"
	var found bool
	return db.QueryRowContext(ctx, query).Scan(&found) != nil || found
}
