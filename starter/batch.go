package starter

import (
	"bufio"
	"cmp"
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
	// rowsPage is how many rows one request asks the store for.
	rowsPage = 100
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
	// Key, such as a file's name, matches the row to the stored batch's in place of its position. Either every row
	// has a key of its own, or none has one.
	Key string `json:",omitempty"`
}

// Batch is a handle on a chain that runs once for each of some rows. The batch goes on
// without its handle.
type Batch struct{ *execution }

// StartBatch runs the chain for each row, in memory that grows only with their keys. It reads
// rows once, to their end. They become the batch's when it has begun, so a start that is refused,
// here or by the worker, alters nothing.
//
// If the store has a batch of this id, rows are matched to its own by position. A completed task is kept
// if it would send the same messages to the same model, and the rest are run. To leave out a row that
// has been run gives [ErrRowsChanged], and the worker refuses to move one that completed, unless in.Fresh
// discards the stored batch. Rows with a [Row.Key] may come in any order: new ones go after the stored ones, and a
// stored one that is left out stays if it has completed, and is otherwise dropped.
//
// With in.Resume every completed task is kept, and rows may be nil. A batch that is under way is joined or refused
// as by [Client.StartChain].
func (c *Client) StartBatch(ctx context.Context, id string, in api.BatchInput, rows iter.Seq2[Row, error]) (*Batch, error) {
	before, err := c.checkStart(ctx, id, in.ChainInput)
	if err != nil {
		return nil, err
	}
	switch err := in.Validate(); {
	case err != nil:
		return nil, invalid(err)
	case len(in.Rows) > 0 || rows == nil && !in.Resume:
		return nil, limits.Invalidf("a batch takes its rows from the iterator, and from nowhere else")
	case in.Resume && in.Fresh:
		return nil, limits.Invalidf("a fresh batch has nothing to resume: give its chain and its rows")
	}
	spooled := &spool{keys: map[string]bool{}}
	defer spooled.close()
	if rows != nil {
		if err := spooled.fill(rows); err != nil {
			return nil, err
		}
	}
	work := anyWork
	if rows != nil || in.Concurrency != 0 || in.Limit != 0 || in.Budget != (api.Budget{}) || !onlyResumes(in.ChainInput) {
		work, err = digest(in, spooled.sum)
		if err != nil {
			return nil, err
		}
	}
	e, err := c.launch(ctx, id, api.WorkflowBatch, work, func() (_ any, err error) {
		switch stored := !before.CreatedAt.IsZero(); {
		case stored && before.Concurrency == 0:
			return nil, limits.Invalidf("%q is the id of a run that is no batch: pick another, or remove that run", id)
		case in.Resume && !stored:
			return nil, fmt.Errorf("run %q: %w", id, store.ErrNotFound)
		case rows != nil && !in.Fresh && len(spooled.keys) == 0:
			if err := c.checkRows(ctx, id, spooled); err != nil {
				return nil, err
			}
		}
		input := in
		if rows != nil {
			input.ChainInput, err = c.uploadRows(ctx, id, in.ChainInput, spooled)
		} else {
			input.ChainInput, err = c.storeInputIfLong(ctx, id, in.ChainInput)
		}
		return input, err
	})
	if err != nil {
		return nil, err
	}
	e.earlier = before.Owner
	return &Batch{e}, nil
}

// Result waits for the batch to end. If a row did not complete, or the batch failed or was
// cancelled, it returns both the result and a [*RunError]. Any other error means that the end was
// not seen.
func (b *Batch) Result(ctx context.Context) (api.BatchResult, error) {
	var result api.BatchResult
	status, ending := b.wait(ctx, &result)
	result.ID, result.Status = b.id, status
	if status == "" || ending == nil {
		return result, ending
	}
	result.Error = cmp.Or(result.Error, ending.Error())
	if result.Rows == 0 {
		tally, err := b.client.Tally(ctx, b.id)
		if err != nil {
			return result, err
		}
		result.Tally = tally
	}
	return result, ending
}

// Follow is [Batch.Result] that also shows the tally, up to ten times a second, from when the batch has
// begun. An error from show ends the following, and not the batch.
func (b *Batch) Follow(ctx context.Context, show func(api.Tally) error) (api.BatchResult, error) {
	return pollUntil(ctx, b.Result, func() error {
		if begun, err := b.Begun(ctx); !begun {
			return err
		}
		tally, err := b.client.store.Tally(ctx, b.id)
		if err != nil {
			return err
		}
		return show(tally)
	})
}

// Tally counts a batch's rows, and sums their usage.
func (c *Client) Tally(ctx context.Context, id string) (api.Tally, error) {
	tally, err := c.store.Tally(ctx, id)
	if err != nil || tally.Running == 0 {
		return tally, err
	}
	head, err := c.Run(ctx, id)
	if head.Chain.Status.Ended() { // The batch was terminated, and left its rows as running.
		tally.Cancelled += tally.Running
		tally.Running = 0
	}
	return tally, err
}

// Rows yields a batch's rows as they stand, in order, after the one whose number is after. A row's
// Chain has its status, output, error and usage, and its tasks' results.
func (c *Client) Rows(ctx context.Context, id string, after int) iter.Seq2[store.Run, error] {
	return func(yield func(store.Run, error) bool) {
		for seen := after; ; {
			page, err := c.store.Rows(ctx, id, seen, rowsPage)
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
	upload, blobs := staging.Upload{Input: in, Rows: rows.count, Keyed: len(rows.keys) > 0}, store.RunBlobs(staging.UploadID(id))
	for reader := rows.reader(); ; {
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
	keys  map[string]bool
}

// fill reads all the rows into the file, and counts and hashes them.
func (s *spool) fill(rows iter.Seq2[Row, error]) (err error) {
	s.file, err = os.CreateTemp("", "dormouse-rows-")
	if err != nil {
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
			row.Vars, row.Unreadable = nil, err.Error()
		}
		if err := s.addKey(row.Key); err != nil {
			return err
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

// addKey takes the key of the next row, which may be empty if they all are.
func (s *spool) addKey(key string) error {
	switch {
	case key == "" && len(s.keys) == 0:
		return nil
	case key == "" || s.keys[key] || len(s.keys) < s.count:
		return limits.Invalidf("row %d has the key %.100q: give each row a key of its own, or give none", s.count+1, key)
	}
	s.keys[key] = true
	return nil
}

// reader returns a reader at the first row.
func (s *spool) reader() io.Reader {
	const toTheEnd = 1 << 62
	return io.NewSectionReader(s.file, 0, toTheEnd)
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
