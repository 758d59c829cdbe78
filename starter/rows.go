package starter

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const (
	rowsRead = 100
	// Rows are written together until they reach either of these.
	rowsWritten  = 500
	bytesWritten = 4 << 20
)

// ErrRowsChanged means that the rows are not those of the stored batch. It is an [ErrInvalid] too.
var ErrRowsChanged error = refusal{errors.New("the rows are not those that the batch had")}

// Row is the input of one row of a batch.
type Row struct {
	Vars api.Vars
	// Label, if set, is any JSON to know the row by. It comes back with the row.
	Label json.RawMessage `json:",omitempty"`
	// Unreadable, if set, says why the row's input could not be read. The row fails with that, alone.
	Unreadable string
}

func (r Row) matches(stored store.Run) bool {
	return r.Unreadable == stored.Unreadable && maps.Equal(r.Vars, stored.Vars)
}

func (r Row) pending(id string, number int) store.Run {
	return store.Run{RunKey: store.RunKey{ID: id, Row: number}, Vars: r.Vars, Label: r.Label, Unreadable: r.Unreadable, Chain: api.Chain{Status: api.StatusPending}}
}

// Rows yields a batch's rows as they stand, in order, after the one whose number is after. A row's
// Chain has its status, output, error and usage, and its tasks' results.
func (c *Client) Rows(ctx context.Context, id string, after int) iter.Seq2[store.Run, error] {
	return func(yield func(store.Run, error) bool) {
		for seen := after; ; {
			page, err := c.store.Rows(ctx, id, seen, rowsRead)
			if err != nil {
				yield(store.Run{}, err)
			}
			if len(page) == 0 || err != nil {
				return
			}
			for _, row := range page {
				if !yield(row, nil) {
					return
				}
				seen = row.Row
			}
		}
	}
}

// storeRows makes the store's rows those of the spool. Cut short, it can be done again.
func (c *Client) storeRows(ctx context.Context, id string, rows *spool, begun, fresh bool) error {
	tally, err := c.store.Tally(ctx, id)
	switch {
	case err != nil:
		return err
	case fresh, !begun && tally.Rows > rows.count: // Rows that never ran are not worth a refusal.
		if err := c.store.DeleteRun(ctx, id); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	case tally.Rows > rows.count:
		return fmt.Errorf("%w: it has %d, and row %d is missing here", ErrRowsChanged, tally.Rows, rows.count+1)
	case tally.Completed > 0:
		if _, err := c.eachChanged(ctx, id, rows.rewind(), refuseCompleted); err != nil {
			return err
		}
	}

	next := rows.rewind()
	stored, err := c.eachChanged(ctx, id, next, func(old store.Run, row Row) error {
		_, err := c.store.UpdateRun(ctx, old.RunKey, func(run *store.Run) error {
			if err := refuseCompleted(*run, row); err != nil {
				return err
			}
			// Its ledger stays, so that tasks which the change does not reach are not run again.
			run.Vars, run.Label, run.Unreadable, run.Chain.Status = row.Vars, row.Label, row.Unreadable, api.StatusPending
			return nil
		})
		return err
	})
	if err != nil {
		return err
	}
	return c.addRows(ctx, id, next, stored, rows.count)
}

func refuseCompleted(old store.Run, _ Row) error {
	if old.Chain.Status == api.StatusCompleted {
		return fmt.Errorf("%w: row %d has completed, and is different here", ErrRowsChanged, old.Row)
	}
	return nil
}

// eachChanged reads a row from next for each stored one, visits those that differ, and returns how
// many it read.
func (c *Client) eachChanged(ctx context.Context, id string, next *json.Decoder, visit func(store.Run, Row) error) (read int, _ error) {
	for old, err := range c.Rows(ctx, id, 0) {
		var row Row
		if err == nil {
			err = next.Decode(&row)
		}
		if err == nil && !row.matches(old) {
			err = visit(old, row)
		}
		if err != nil {
			return 0, err
		}
		read++
	}
	return read, nil
}

// addRows adds the rows whose numbers are above after, and up to last.
func (c *Client) addRows(ctx context.Context, id string, next *json.Decoder, after, last int) error {
	var page []store.Run
	start := next.InputOffset()
	for number := after + 1; number <= last; number++ {
		var row Row
		if err := next.Decode(&row); err != nil {
			return err
		}
		page = append(page, row.pending(id, number))
		if number == last || len(page) == rowsWritten || next.InputOffset()-start >= bytesWritten {
			if err := c.store.AddRows(ctx, page); err != nil {
				return fmt.Errorf("store the rows of %q: %w", id, err)
			}
			page, start = nil, next.InputOffset()
		}
	}
	return nil
}

// spool keeps rows in a file with no name, so that they can be checked whole before one is stored,
// even if they came from a pipe.
type spool struct {
	file  *os.File
	count int
	sum   []byte
}

func (s *spool) fill(rows iter.Seq2[Row, error]) (err error) {
	if s.file, err = os.CreateTemp("", "dormouse-rows-"); err != nil {
		return err
	}
	_ = os.Remove(s.file.Name()) // It is read through its descriptor, and a kill leaves nothing behind.
	hash, buffer := sha256.New(), bufio.NewWriter(s.file)
	encoder := json.NewEncoder(io.MultiWriter(hash, buffer))
	for row, err := range rows {
		if err != nil {
			return err
		}
		if err := row.Vars.Validate(); err != nil {
			row = Row{Unreadable: err.Error()}
		}
		if err := encoder.Encode(row); err != nil {
			return err
		}
		s.count++
	}
	if s.count == 0 {
		return refusef("the batch has no rows: give at least one")
	}
	s.sum = hash.Sum(nil)
	return buffer.Flush()
}

// rewind returns a decoder at the first row.
func (s *spool) rewind() *json.Decoder {
	const toTheEnd = 1 << 62
	return json.NewDecoder(io.NewSectionReader(s.file, 0, toTheEnd))
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
