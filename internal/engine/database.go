package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"time"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	persistence "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
	schema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	databaseFile = "temporal.db"

	// retention is how long a closed workflow stays in the Web UI. Transcripts are in the store,
	// and do not expire.
	retention = 30 * 24 * time.Hour
)

var pragmas = []string{
	"busy_timeout(10000)",
	"journal_mode(wal)",
	"synchronous(normal)", // A commit is not synced, but the barrier syncs it before anybody hears of it.
	"fullfsync(on)",       // On macOS, a plain fsync stops at the drive's cache.
	"wal_autocheckpoint(4000)",
	"cache_size(-8000)",
	"temp_store(memory)",
}

// openDatabase makes the file fit to serve from, and returns how the server is to open it.
func openDatabase(ctx context.Context, file, namespace string) (*config.SQL, error) {
	if err := ensureSchema(ctx, file, formats); err != nil {
		return nil, fmt.Errorf("open %s: %w", file, err)
	}
	db := &config.SQL{PluginName: sqliteplugin.PluginName, DatabaseName: uriPath(file), ConnectAttributes: map[string]string{"mode": "rw"}}
	if err := connect(db); err != nil {
		return nil, fmt.Errorf("open %s: %w", file, err)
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

// connect puts a connection of our own behind cfg.
//
// Temporal's plugin has no setting for its driver, but it keeps one pool for each file for as long as the
// process lives, and every service gets that one. Only reflection reaches it.
func connect(cfg *config.SQL) error {
	db, err := openPlugin(cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	field := reflect.ValueOf(db).Elem().FieldByName("db")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*sqlx.DB]() {
		return errors.New("this build's Temporal has another SQLite plugin: build with the version in dormouse's go.mod")
	}
	pool := (*sqlx.DB)(field.UnsafePointer())
	stock := pool.DB
	options := url.Values{"mode": {"rw"}, "_time_format": {"sqlite"}, "_pragma": pragmas}
	pool.DB = sql.OpenDB(keepingConnector{stock.Driver(), "file:" + cfg.DatabaseName + "?" + options.Encode()})
	pool.SetMaxOpenConns(1)
	return stock.Close()
}

func openPlugin(cfg *config.SQL) (sqlplugin.DB, error) {
	return persistence.NewSQLDB(sqlplugin.DbKindUnknown, cfg, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
}

// uriPath escapes the ?, # and % that SQLite would read as syntax.
func uriPath(file string) string { return (&url.URL{Path: file}).EscapedPath() }
