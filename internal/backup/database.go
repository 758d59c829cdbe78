package backup

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the driver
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

func execute(ctx context.Context, path, options, statement string, args ...any) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&" + options}).String())
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err = db.ExecContext(ctx, statement, args...); ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
