package starter

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	rowsRead = 100
	// uploadPartBytes is how much of a batch's rows goes into one blob.
	uploadPartBytes = 4 << 20
)

// ErrRowsChanged means that the rows lack one that the stored batch has run. It is an [ErrInvalid] too.
var ErrRowsChanged = limits.Invalidf("the rows are not those that the batch had")

// Row is the input of one row of a batch.
type Row struct {
	Vars api.Vars
	// Label, if set, is any JSON to know the row by. It comes back with the row.
	Label json.RawMessage `json:",omitempty"`
	// Unreadable, if set, says why the row's input could not be read. The row fails with that, alone.
	Unreadable string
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

// checkRows gives the refusal that a worker would, if the stored batch has run a row beyond the last of these.
func (c *Client) checkRows(ctx context.Context, id string, rows *spool) error {
	for old, err := range c.Rows(ctx, id, rows.count) {
		if err != nil {
			return err
		}
		if old.Started() {
			return fmt.Errorf("%w: row %d is missing here, and has been run", ErrRowsChanged, old.Row)
		}
	}
	return nil
}

// uploadRows leaves an input and its rows for a worker, and returns an input that names them.
func (c *Client) uploadRows(ctx context.Context, id string, in api.ChainInput, rows *spool) (api.ChainInput, error) {
	upload, blobs := staging.Upload{Input: in, Rows: rows.count}, store.RunBlobs(staging.UploadID(id))
	for reader := rows.rewind(); ; {
		part, err := io.ReadAll(io.LimitReader(reader, uploadPartBytes))
		if err != nil {
			return in, err
		} else if len(part) == 0 {
			break
		}
		name, err := c.store.PutBlob(ctx, blobs, part)
		if err != nil {
			return in, fmt.Errorf("store the rows of %q: %w", id, err)
		}
		upload.Parts = append(upload.Parts, name)
	}
	data, err := json.Marshal(upload)
	if err != nil {
		return in, err
	}
	name, err := c.store.PutBlob(ctx, blobs, data)
	return api.ChainInput{InputBlob: name}, err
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
		if err := encoder.Encode(staging.RowInput(row)); err != nil {
			return err
		}
		s.count++
	}
	if s.count == 0 {
		return limits.Invalidf("the batch has no rows: give at least one")
	}
	s.sum = hash.Sum(nil)
	return buffer.Flush()
}

// rewind returns a reader at the first row.
func (s *spool) rewind() io.Reader {
	const toTheEnd = 1 << 62
	return io.NewSectionReader(s.file, 0, toTheEnd)
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
