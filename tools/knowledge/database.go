package knowledge

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the driver
)

// format changes with the schema, and with the terms that text is split into.
const format = 2

//go:embed schema.sql
var schema string

// database is one base's file, open for one call.
type database struct {
	*sql.Tx
	pool *sql.DB
}

func openDatabase(ctx context.Context, path string, options url.Values) (*database, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	// The transaction keeps one connection, and so one file. Nothing but close may end it.
	tx, err := pool.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &database{tx, pool}, nil
}

func (db *database) close() {
	_ = db.Rollback() // It may have been committed.
	db.pool.Close()
}

// read runs look on the base as it is now, whatever happens to it meanwhile.
func (l *Library) read(ctx context.Context, base string, look func(*database) error) error {
	if err := l.Check(base); err != nil {
		return err
	}
	db, err := openToRead(ctx, l.path(base))
	if errors.Is(err, fs.ErrNotExist) { // It has just been removed.
		return l.read(ctx, base, look)
	}
	if err == nil {
		defer db.close()
		err = db.checkFormat(ctx)
	}
	if err == nil {
		err = look(db)
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if gone := l.Check(base); gone != nil {
		return gone
	}
	return fmt.Errorf("read knowledge base %q: %w: remove it with `dormouse kb rm %s`, and add its files again", base, err, base)
}

// openToRead tries again if the file was removed just as it was opened, and another has its name by now.
func openToRead(ctx context.Context, path string) (*database, error) {
	for {
		before, missing := os.Stat(path)
		// Each call starts with an empty cache, which mapping the file saves it from filling.
		db, err := openDatabase(ctx, path, url.Values{"mode": {"ro"}, "immutable": {"1"}, "_pragma": {"mmap_size(2000000000)"}})
		if err == nil {
			return db, nil
		}
		now, gone := os.Stat(path)
		if gone != nil {
			return nil, gone
		}
		if missing == nil && os.SameFile(before, now) && before.ModTime().Equal(now.ModTime()) {
			return nil, err
		}
	}
}

// rewrite runs change on a copy of the base, or on an empty one, which becomes the base if all goes
// well. The caller holds the lock.
func (l *Library) rewrite(ctx context.Context, base string, change func(*database) error) error {
	// With one name for every draft, what a crash leaves behind goes with the next change.
	draft, err := os.OpenFile(filepath.Join(l.dir, ".draft"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	copied, err := l.copyTo(ctx, draft, base)
	if err != nil {
		return err
	}
	// A draft that fails is thrown away, so it needs no journal.
	db, err := openDatabase(ctx, draft.Name(), url.Values{"_pragma": {"journal_mode(off)", "synchronous(off)", "cache_size(-32768)"}})
	if err != nil {
		return err
	}
	defer db.close()
	if !copied {
		if _, err := db.ExecContext(ctx, fmt.Sprint(schema, "PRAGMA user_version = ", format)); err != nil {
			return err
		}
	}
	if err := change(db); err != nil {
		return err
	}
	if err := errors.Join(db.Commit(), draft.Sync()); err != nil {
		return err
	}
	return replace(l.path(base), draft.Name())
}

// copyTo reports false if there is no base to copy.
func (l *Library) copyTo(ctx context.Context, draft io.Writer, base string) (bool, error) {
	old, err := os.Open(l.path(base))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer old.Close()
	if err := l.read(ctx, base, func(*database) error { return nil }); err != nil {
		return false, err
	}
	_, err = io.Copy(draft, old)
	return true, err
}

// replace renames a file so that a power cut does not undo it.
func replace(path, with string) error {
	if err := os.Rename(with, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (db *database) checkFormat(ctx context.Context) error {
	var found int
	if err := db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&found); err != nil {
		return err
	}
	if found != format {
		return fmt.Errorf("it has format %d, and this dormouse reads format %d", found, format)
	}
	return nil
}

func (db *database) describe(ctx context.Context, base *Base) (err error) {
	base.Files, err = column[string](ctx, db, "SELECT path FROM files ORDER BY path")
	if err != nil {
		return err
	}
	const sizes = "SELECT records, page_count * page_size FROM totals, pragma_page_count, pragma_page_size"
	return db.QueryRowContext(ctx, sizes).Scan(&base.Records, &base.Bytes)
}

// each runs a query, and for each row fills in the columns and calls visit.
func (db *database) each(ctx context.Context, columns []any, visit func(), query string, args ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

// column runs a query that has one column.
func column[T any](ctx context.Context, db *database, query string, args ...any) ([]T, error) {
	var value T
	values := []T{}
	err := db.each(ctx, []any{&value}, func() { values = append(values, value) }, query, args...)
	return values, err
}

// jsonList makes one argument of many, for json_each.
func jsonList[T string | int64](values []T) string {
	list, _ := json.Marshal(values) // Strings and numbers cannot fail.
	return string(list)
}
