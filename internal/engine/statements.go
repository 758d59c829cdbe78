package engine

import (
	"context"
	"database/sql/driver"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// keptStatements is several times as many as a busy server repeats. Each search has a text of its own, and
// takes up the spare room.
const keptStatements = 256

// keepingConnector opens connections that parse each statement once. Temporal prepares none, and
// would spend more time in SQLite's parser than in its tables.
type keepingConnector struct {
	driver driver.Driver
	source string
}

func (c keepingConnector) Driver() driver.Driver { return c.driver }

func (c keepingConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.source)
	if err != nil {
		return nil, err
	}
	kept, _ := simplelru.NewLRU(keptStatements, func(_ string, s *statement) { s.drop() }) // It fails only for a size below 1.
	return &keepingConn{conn, kept}, nil
}

// keepingConn lets a statement that has begun run to its end: interrupting one spoils the connection.
type keepingConn struct {
	driver.Conn
	kept *simplelru.LRU[string, *statement]
}

func (c *keepingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s, err := c.borrow(ctx, query)
	if err != nil {
		return nil, err
	}
	defer s.giveBack()
	return s.Stmt.(driver.StmtExecContext).ExecContext(context.WithoutCancel(ctx), args)
}

func (c *keepingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	s, err := c.borrow(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := s.Stmt.(driver.StmtQueryContext).QueryContext(context.WithoutCancel(ctx), args)
	if err != nil {
		s.giveBack()
		return nil, err
	}
	return borrowedRows{rows, s}, nil
}

func (c *keepingConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	return c.Conn.(driver.ConnBeginTx).BeginTx(context.WithoutCancel(ctx), options)
}

// ResetSession and IsValid keep database/sql from closing the connection when a transaction's caller hangs up.
func (c *keepingConn) ResetSession(ctx context.Context) error {
	return c.Conn.(driver.SessionResetter).ResetSession(ctx)
}

func (c *keepingConn) IsValid() bool { return c.Conn.(driver.Validator).IsValid() }

func (c *keepingConn) Close() error {
	c.kept.Purge()
	return c.Conn.Close()
}

func (c *keepingConn) borrow(ctx context.Context, query string) (*statement, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s, ok := c.kept.Get(query); ok && !s.borrowed {
		s.borrowed = true
		return s, nil
	}
	prepared, err := c.Prepare(query)
	if err != nil {
		return nil, err
	}
	s := &statement{Stmt: prepared, borrowed: true}
	c.kept.Remove(query) // The cache may have one with this text, whose rows are still being read.
	c.kept.Add(query, s)
	return s, nil
}

// A statement is closed once it is neither kept nor borrowed.
type statement struct {
	driver.Stmt
	borrowed, dropped bool
}

func (s *statement) giveBack() {
	s.borrowed = false
	s.closeIfUnused()
}

func (s *statement) drop() {
	s.dropped = true
	s.closeIfUnused()
}

func (s *statement) closeIfUnused() {
	if s.dropped && !s.borrowed {
		_ = s.Close() // It could only repeat the error of its last run.
	}
}

type borrowedRows struct {
	driver.Rows
	statement *statement
}

func (r borrowedRows) Close() error {
	defer r.statement.giveBack()
	return r.Rows.Close()
}
