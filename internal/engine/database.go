package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence"
	"go.temporal.io/server/common/persistence/serialization"
	sqlpersistence "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
	"go.temporal.io/server/common/searchattribute/sadefs"
	schema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/dormouse/dormouse/internal/temporal/wire"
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
	return sqlpersistence.NewSQLDB(sqlplugin.DbKindUnknown, cfg, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
}

// uriPath escapes the ?, # and % that SQLite would read as syntax.
func uriPath(file string) string { return (&url.URL{Path: file}).EscapedPath() }

// ensureAttributes gives the namespace dormouse's search attributes. It writes to the database before
// the server starts, since a running one takes seconds to notice new attributes.
func ensureAttributes(ctx context.Context, cfg *config.SQL, namespace string) error {
	db, err := openPlugin(cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.SelectFromNamespace(ctx, sqlplugin.NamespaceFilter{Name: &namespace})
	if err != nil {
		return err
	}
	row := &rows[0]
	codec := serialization.NewSerializer()
	detail, err := codec.NamespaceDetailFromBlob(persistence.NewDataBlob(row.Data, row.DataEncoding))
	if err != nil {
		return err
	}
	aliases := withKeywords(detail.Config.CustomSearchAttributeAliases, wire.AttributeStatus, wire.AttributeAgent)
	if maps.Equal(aliases, detail.Config.CustomSearchAttributeAliases) {
		return nil
	}
	detail.Config.CustomSearchAttributeAliases = aliases
	blob, err := codec.NamespaceDetailToBlob(detail)
	if err != nil {
		return err
	}
	row.Data = blob.GetData()
	row.DataEncoding = blob.GetEncodingType().String()
	_, err = db.UpdateNamespace(ctx, row)
	return err
}

// withKeywords returns the names of the visibility table's columns, with a free column for each of the
// names that has none. If the user has taken all, the worker does without.
func withKeywords(taken map[string]string, names ...string) map[string]string {
	aliases := map[string]string{}
	maps.Copy(aliases, taken)
	missing := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(slices.Collect(maps.Values(taken)), name) })
	columns := sadefs.GetDBIndexSearchAttributes(nil).GetCustomSearchAttributes()
	for _, column := range slices.Sorted(maps.Keys(columns)) {
		if len(missing) > 0 && columns[column] == enums.INDEXED_VALUE_TYPE_KEYWORD && aliases[column] == "" {
			aliases[column] = missing[0]
			missing = missing[1:]
		}
	}
	return aliases
}
