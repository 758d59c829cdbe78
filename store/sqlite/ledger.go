package sqlite

import (
	"context"

	"github.com/dormouse/dormouse/store"
)

const selectCalls = `SELECT seq, method, args, reply FROM calls WHERE session = ? AND execution = ?`

// BeginExecution implements [store.Ledger].
func (s *Store) BeginExecution(ctx context.Context, fence store.Fence, execution store.Execution) (store.Execution, error) {
	var standing store.Execution
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		if err := c.check(fence); err != nil {
			return err
		}
		if err := c.beginExecution(fence.Session, execution); err != nil {
			return err
		}
		standing, err = c.execution(fence.Session, execution.ID)
		return err
	})
	return standing, err
}

// Execution implements [store.Ledger].
func (s *Store) Execution(ctx context.Context, session, id string) (store.Execution, error) {
	return read(ctx, s, func(c *conn) (store.Execution, error) { return c.execution(session, id) })
}

// RecordCall implements [store.Ledger].
func (s *Store) RecordCall(ctx context.Context, session, executionID string, call store.Call) (store.Call, error) {
	var standing store.Call
	err := s.write(ctx, survivesPowerCut, func(c *conn) error {
		err := c.exec(`
			INSERT INTO calls (session, execution, seq, method, args, reply)
			SELECT session, id, ?, ?, ?, ? FROM executions WHERE session = ? AND id = ?
			ON CONFLICT DO NOTHING`,
			call.Seq, call.Method, []byte(call.Args), []byte(call.Reply), session, executionID)
		if err != nil {
			return err
		}
		standing, err = scanCall(c.row(selectCalls+` AND seq = ?`, session, executionID, call.Seq))
		return orNotFound(err, "execution", executionID)
	})
	return standing, err
}

func (c *conn) beginExecution(session string, execution store.Execution) error {
	fresh, err := c.change(`INSERT INTO executions (session, id, kernel, notes) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		session, execution.ID, execution.Kernel, asJSON{execution.Notes})
	if err != nil || !fresh || execution.Kernel == "" {
		return err
	}
	return c.exec(`UPDATE sessions SET kernel = ? WHERE session = ?`, execution.Kernel, session)
}

func (c *conn) execution(session, id string) (store.Execution, error) {
	execution := store.Execution{ID: id}
	err := c.row(`SELECT kernel, notes FROM executions WHERE session = ? AND id = ?`, session, id).
		Scan(&execution.Kernel, asJSON{&execution.Notes})
	if err != nil {
		return store.Execution{}, orNotFound(err, "execution", id)
	}
	execution.Calls, err = collect(c, scanCall, selectCalls+` ORDER BY seq`, session, id)
	return execution, err
}

func scanCall(row scanner) (call store.Call, err error) {
	err = row.Scan(&call.Seq, &call.Method, (*[]byte)(&call.Args), (*[]byte)(&call.Reply))
	return call, err
}

func (c *conn) closeExecution(session, id string) error {
	if err := c.exec(`DELETE FROM executions WHERE session = ? AND id = ?`, session, id); err != nil {
		return err
	}
	return c.exec(`DELETE FROM calls WHERE session = ? AND execution = ?`, session, id)
}
