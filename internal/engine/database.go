package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	schema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	databaseFile = "temporal.db"

	// schemaVersion is kept in the file's user_version, as Temporal records none on SQLite. When
	// an upgrade of the server changes its schema, raise this and migrate in ensureSchema.
	schemaVersion = 1

	// retention is how long a closed workflow stays in the Web UI. Transcripts are in the store,
	// and do not expire.
	retention = 30 * 24 * time.Hour
)

// openDatabase makes the file fit to serve from, and returns how the server is to open it.
func openDatabase(ctx context.Context, file, namespace string) (*config.SQL, error) {
	if err := ensureSchema(ctx, file); err != nil {
		return nil, fmt.Errorf("open %s: %w", file, err)
	}
	db := &config.SQL{
		PluginName:   sqliteplugin.PluginName,
		DatabaseName: uriPath(file),
		ConnectAttributes: map[string]string{
			"mode":         "rw",
			"journal_mode": "wal",
			"synchronous":  "full", // "normal" is faster, and can lose commits in a power cut.
			"fullfsync":    "on",   // On macOS, a plain fsync stops at the drive's cache.
			"busy_timeout": "10000",
		},
	}
	ns, err := schema.NewNamespaceConfig(clusterName, namespace, false, nil)
	if err != nil {
		return nil, err
	}
	ns.Detail.Config.Retention = durationpb.New(retention)
	if err := schema.CreateNamespaces(db, ns); err != nil {
		return nil, err
	}
	if err := ensureAttributes(ctx, db, namespace); err != nil {
		return nil, fmt.Errorf("add the search attributes to %s: %w", file, err)
	}
	return db, nil
}

// ensureSchema creates the tables and their version in one transaction, so that a crash half way
// leaves an empty file, which the next start fills.
func ensureSchema(ctx context.Context, file string) error {
	// SQLite would make the file readable by all, and gives its journals the same mode.
	if created, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		created.Close()
	}
	db, err := sql.Open("sqlite", "file:"+uriPath(file))
	if err != nil {
		return err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	var version int
	switch err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); {
	case err != nil:
		return fmt.Errorf("%w: restore it from a backup, or choose another --data-dir", err)
	case version > schemaVersion:
		return errors.New("a newer dormouse wrote it: upgrade, or choose another --data-dir")
	case version == schemaVersion:
		return nil
	}
	if err := schema.SetupSchemaOnDB(inTransaction{tx: tx}); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, fmt.Sprint("PRAGMA user_version = ", schemaVersion)); err != nil {
		return err
	}
	return tx.Commit()
}

// inTransaction runs Temporal's schema set-up, which calls only Exec, inside a transaction.
type inTransaction struct {
	sqlplugin.AdminDB
	tx *sql.Tx
}

func (db inTransaction) Exec(statement string, args ...any) error {
	_, err := db.tx.Exec(statement, args...)
	return err
}

// uriPath escapes the ?, # and % that SQLite would read as syntax.
func uriPath(file string) string { return (&url.URL{Path: file}).EscapedPath() }
