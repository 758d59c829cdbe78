package engine

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/schema"
	"go.temporal.io/server/schema/sqlite"
)

// Temporal records no version on SQLite, so the file's user_version holds a format of our own. A file of
// format N has version 0.formats[N-1] of Temporal's schema. A server that changes any table gets a new
// format, even if it keeps its version, as it does for the visibility table.
var formats = []int{11}

// Where the server module keeps its SQL.
const (
	updateFolders    = "sqlite/v3/temporal/versioned/v0.%d"
	visibilityScript = "sqlite/v3/visibility/schema.sql"
)

// ensureSchema brings a file, or an empty one, to the last of the formats. It uses one transaction, so
// that a crash half way leaves the file as it was, and the next start tries again.
func ensureSchema(ctx context.Context, file string, formats []int) error {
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

	var format int
	latest := len(formats)
	switch err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format); {
	case err != nil:
		return fmt.Errorf("%w: restore it from a backup, or choose another --data-dir", err)
	case format > latest:
		return errors.New("a newer dormouse wrote it: upgrade, or choose another --data-dir")
	case format == latest:
		return nil
	case format > 0:
		if err := migrate(ctx, tx, formats[format-1], formats[latest-1]); err != nil {
			return fmt.Errorf("migrate from format %d: %w: the file is unchanged, and the earlier dormouse still opens it", format, err)
		}
	default:
		if err := sqlite.SetupSchemaOnDB(inTransaction{tx: tx}); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, fmt.Sprint("PRAGMA user_version = ", latest)); err != nil {
		return err
	}
	return tx.Commit()
}

func migrate(ctx context.Context, tx *sql.Tx, from, to int) error {
	for version := from + 1; version <= to; version++ {
		if err := applyUpdate(ctx, tx, fmt.Sprintf(updateFolders, version)); err != nil {
			return fmt.Errorf("apply Temporal's update 0.%d: %w", version, err)
		}
	}
	if err := rebuildVisibility(ctx, tx); err != nil {
		return fmt.Errorf("rebuild the visibility table: %w", err)
	}
	return nil
}

func applyUpdate(ctx context.Context, tx *sql.Tx, folder string) error {
	text, err := fs.ReadFile(schema.Assets(), path.Join(folder, "manifest.json"))
	if err != nil {
		return err
	}
	var manifest struct {
		Scripts []string `json:"SchemaUpdateCqlFiles"`
	}
	if err := json.Unmarshal(text, &manifest); err != nil {
		return err
	}
	for _, name := range manifest.Scripts {
		if err := runScript(ctx, tx, path.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

// rebuildVisibility moves the rows to a new table. Temporal ships no updates for this one, and SQLite
// could not add its stored, generated columns in place. Triggers fill the full-text indexes again.
func rebuildVisibility(ctx context.Context, tx *sql.Tx) error {
	const setAside = `
		CREATE TABLE earlier_visibility AS SELECT * FROM executions_visibility;
		DROP TABLE executions_visibility;
		DROP TABLE executions_visibility_fts_text;
		DROP TABLE executions_visibility_fts_keyword_list`
	if _, err := tx.ExecContext(ctx, setAside); err != nil {
		return err
	}
	if err := runScript(ctx, tx, visibilityScript); err != nil {
		return err
	}
	// table_info leaves generated columns out.
	const inBoth = `
		SELECT group_concat(name) FROM pragma_table_info('executions_visibility')
		JOIN pragma_table_info('earlier_visibility') USING (name)`
	var columns string
	if err := tx.QueryRowContext(ctx, inBoth).Scan(&columns); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf(`
		INSERT INTO executions_visibility (%[1]s) SELECT %[1]s FROM earlier_visibility;
		DROP TABLE earlier_visibility`, columns))
	return err
}

func runScript(ctx context.Context, tx *sql.Tx, name string) error {
	script, err := fs.ReadFile(schema.Assets(), name)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, string(script))
	return err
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
