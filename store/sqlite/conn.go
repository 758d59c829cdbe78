package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// conn is one connection, which prepares each statement once.
//
// Its methods take no context, on purpose. Every statement is short, and one that is interrupted
// spoils its connection and leaves the caller unsure whether the transaction committed.
type conn struct {
	raw        *sql.Conn
	statements map[string]*sql.Stmt
	durability durability
}

// durability is a value of SQLite's "synchronous" setting.
type durability string

const (
	survivesPowerCut durability = "FULL"   // syncs the log at each commit
	survivesCrash    durability = "NORMAL" // leaves that to the next commit that does
)

func (c *conn) setDurability(d durability) error {
	if c.durability == d {
		return nil
	}
	if err := c.script("PRAGMA synchronous = " + string(d)); err != nil {
		return err
	}
	c.durability = d
	return nil
}

// transact keeps all that body does, or none of it.
func (c *conn) transact(begin string, body func(*conn) error) error {
	if err := c.exec(begin); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = c.exec("ROLLBACK") // It fails if SQLite has rolled back already, as on a full disk.
		}
	}()
	if err := body(c); err != nil {
		return err
	}
	err := c.exec("COMMIT")
	committed = err == nil
	return err
}

// script runs statements without keeping them. A pragma needs this, as it acts when it is prepared.
func (c *conn) script(statements string) error {
	_, err := c.raw.ExecContext(context.Background(), statements)
	return err
}

func (c *conn) exec(query string, args ...any) error {
	_, err := c.change(query, args...)
	return err
}

// change runs a statement, and reports whether it changed any row.
func (c *conn) change(query string, args ...any) (bool, error) {
	statement, err := c.prepare(query)
	if err != nil {
		return false, err
	}
	result, err := statement.Exec(args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// scanner is one row of a result.
type scanner interface{ Scan(dest ...any) error }

type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }

// row returns a query's first row. With none, scanning it gives [sql.ErrNoRows].
func (c *conn) row(query string, args ...any) scanner {
	statement, err := c.prepare(query)
	if err != nil {
		return failedRow{err}
	}
	return statement.QueryRow(args...)
}

// collect returns all of a query's rows, each as scan reads it.
func collect[T any](c *conn, scan func(scanner) (T, error), query string, args ...any) ([]T, error) {
	statement, err := c.prepare(query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		one, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func (c *conn) prepare(query string) (*sql.Stmt, error) {
	if statement, ok := c.statements[query]; ok {
		return statement, nil
	}
	statement, err := c.raw.PrepareContext(context.Background(), query)
	if err != nil {
		return nil, err
	}
	c.statements[query] = statement
	return statement, nil
}

func (c *conn) close() error {
	var err error
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, c.raw.Close())
}

// asJSON binds a value to a column of JSON, or scans such a column into a pointer. NULL leaves
// the pointer's target as it is.
type asJSON struct{ v any }

func (j asJSON) Value() (driver.Value, error) { return encode(j.v) }

func (j asJSON) Scan(column any) error {
	switch column := column.(type) {
	case nil:
		return nil
	case string:
		return json.Unmarshal([]byte(column), j.v)
	}
	return fmt.Errorf("got %T, want JSON text", column)
}

func scanText(row scanner) (text string, err error) {
	err = row.Scan(&text)
	return text, err
}

func scanJSON[T any](row scanner) (value T, err error) {
	err = row.Scan(asJSON{&value})
	return value, err
}

// readable is [asJSON] for a value that checks itself when it is decoded. It binds none that a later
// read would refuse.
type readable[T any] struct{ v T }

func (r readable[T]) Value() (driver.Value, error) {
	text, err := encode(r.v)
	if err != nil {
		return nil, err
	}
	return text, json.Unmarshal([]byte(text), new(T))
}

// encode differs from json.Marshal in that it leaves "<" in raw JSON, such as a schema, as it is.
func encode(v any) (string, error) {
	data, err := plainjson.Marshal(v)
	return string(data), err
}

var errClosed = errors.New("the store is closed")

// pool lends connections, and opens each when it is first needed. The pool in database/sql would
// not do: it does not say which connection it lends, and durability is a connection's setting.
type pool struct {
	db      *sql.DB
	idle    chan *conn // nil stands for one that is not open yet
	closing sync.Once
}

func newPool(db *sql.DB, size int) *pool {
	p := &pool{db: db, idle: make(chan *conn, size)}
	for range size {
		p.idle <- nil
	}
	return p
}

// lend waits for a connection, and calls use with it.
func (p *pool) lend(ctx context.Context, use func(*conn) error) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case c, open := <-p.idle:
		if !open {
			return errClosed
		}
		defer func() { p.idle <- c }()
		if err := ctx.Err(); err != nil {
			return err
		}
		if c == nil {
			raw, err := p.db.Conn(ctx)
			if err != nil {
				return err
			}
			c = &conn{raw: raw, statements: map[string]*sql.Stmt{}}
		}
		return use(c)
	}
}

// close waits for every connection to come back, and closes it.
func (p *pool) close() (err error) {
	p.closing.Do(func() {
		for range cap(p.idle) {
			if c := <-p.idle; c != nil {
				err = errors.Join(err, c.close())
			}
		}
		close(p.idle)
	})
	return err
}

// read runs query on one snapshot of the store.
func read[T any](ctx context.Context, s *Store, query func(*conn) (T, error)) (T, error) {
	var result T
	err := s.use(ctx, s.readers, func(c *conn) error {
		return c.transact("BEGIN", func(c *conn) (err error) {
			result, err = query(c)
			return err
		})
	})
	return result, err
}

// write runs change in a transaction. Once that has begun, ctx no longer stops it, so a write
// that returns the context's error has changed nothing.
func (s *Store) write(ctx context.Context, d durability, change func(*conn) error) error {
	return s.use(ctx, s.writer, func(c *conn) error {
		if err := c.setDurability(d); err != nil {
			return err
		}
		return c.transact("BEGIN IMMEDIATE", func(c *conn) error {
			// A newer dormouse may have migrated the file since this one opened it.
			if _, err := s.readFormat(c); err != nil {
				return err
			}
			return change(c)
		})
	})
}

// use calls f with a connection, and again while another process holds a lock that f needs.
func (s *Store) use(ctx context.Context, p *pool, f func(*conn) error) error {
	deadline := time.Now().Add(s.lockWait)
	for {
		err := p.lend(ctx, f)
		if resultCode(err) != sqlite3.SQLITE_BUSY || time.Now().After(deadline) {
			return s.explain(err)
		}
		time.Sleep(time.Millisecond) // SQLite does not wait by itself where that could deadlock.
	}
}
