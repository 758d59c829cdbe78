package engine

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"go.temporal.io/server/common/config"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	schema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	databaseFile = "temporal.db"

	// retention is how long a closed workflow stays in the Web UI. Transcripts are in the store,
	// and do not expire.
	retention = 30 * 24 * time.Hour
)

// openDatabase makes the file fit to serve from, and returns how the server is to open it.
func openDatabase(ctx context.Context, file, namespace string) (*config.SQL, error) {
	if err := ensureSchema(ctx, file, formats); err != nil {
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

// uriPath escapes the ?, # and % that SQLite would read as syntax.
func uriPath(file string) string { return (&url.URL{Path: file}).EscapedPath() }
