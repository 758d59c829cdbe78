package backup

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	_ "modernc.org/sqlite" // the driver

	"github.com/dormouse/dormouse/internal/kernel/workspace"
)

// CopyDatabase copies a SQLite file as it is at one moment, to a new file that only this user can
// read. It alters nothing, makes no writer wait, and leaves out what has been deleted.
func CopyDatabase(ctx context.Context, from, to string) error {
	to, err := filepath.Abs(to) // SQLite would read a name that starts with "file:" as a URI.
	if err != nil {
		return err
	}
	if err := os.WriteFile(to, nil, 0o600); err != nil {
		return err
	}
	// Unlike VACUUM, this keeps rowids, by which full-text indexes find their rows.
	if err := execute(ctx, from, "_pragma=busy_timeout(30000)", "VACUUM INTO ?", to); err != nil {
		return fmt.Errorf("copy %s: %w: check that it is sound, and that %s has room for it", from, err, filepath.Dir(to))
	}
	return nil
}

// checkDatabase fails for a file whose schema SQLite cannot read.
func checkDatabase(ctx context.Context, path string) error {
	return execute(ctx, path, "immutable=1", "SELECT count(*) FROM sqlite_schema")
}

func openDatabase(path, options string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&" + options}).String())
}

func execute(ctx context.Context, path, options, statement string, args ...any) error {
	db, err := openDatabase(path, options)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statement, args...)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// leftOut returns, by session, the files that the snapshots in a store lack. It reads the table itself,
// since to open the store would migrate it, and the last release could then not restore the archive.
func leftOut(ctx context.Context, store string) (map[string][]string, error) {
	db, err := openDatabase(store, "immutable=1")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var has bool
	if err := db.QueryRowContext(ctx, "SELECT count(*) FROM sqlite_schema WHERE name = 'snapshots'").Scan(&has); err != nil || !has {
		return nil, err
	}
	rows, err := db.QueryContext(ctx, `
		SELECT session, value FROM snapshots, json_each(iif(json_valid(snapshot), snapshot, '{}'), '$.workspace.left_out')`)
	if err != nil {
		return nil, fmt.Errorf("read the store's snapshots: %w", err)
	}
	defer rows.Close()
	files := map[string][]string{}
	for rows.Next() {
		var session, line string
		if err := rows.Scan(&session, &line); err != nil {
			return nil, err
		}
		files[session] = append(files[session], line)
	}
	maps.DeleteFunc(files, func(_ string, lines []string) bool { return !slices.ContainsFunc(lines, workspace.HoldsData) })
	return files, rows.Err()
}
