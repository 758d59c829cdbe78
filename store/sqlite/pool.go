package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"sync"
)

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
