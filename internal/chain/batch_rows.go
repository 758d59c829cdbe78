package chain

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Rows are written together until they reach either of these.
const (
	rowsWritten  = 500
	bytesWritten = 4 << 20
)

// given is the rows that a batch was started with. It has none if those in the store are to serve.
type given struct {
	count int
	// all can be read any number of times.
	all      iter.Seq2[store.RowInput, error]
	uploaded bool
}

// receive returns an input's rows, and gives it the rest of its upload if it names one.
func (r *Runner) receive(ctx context.Context, id string, in *api.BatchInput) (given, error) {
	inline := given{count: len(in.Rows), all: func(yield func(store.RowInput, error) bool) {
		for _, vars := range in.Rows {
			if !yield(store.RowInput{Vars: vars}, nil) {
				return
			}
		}
	}}
	if in.InputBlob == "" {
		return inline, nil
	}
	fetch := func(name string) ([]byte, error) { return r.Store.Blob(ctx, store.RunBlobs(store.UploadID(id)), name) }
	data, err := fetch(in.InputBlob)
	if errors.Is(err, store.ErrNotFound) {
		return inline, nil // It is an input with no rows, which is among the run's own blobs.
	} else if err != nil {
		return given{}, err
	}
	var upload store.Upload
	if err := json.Unmarshal(data, &upload); err != nil {
		return given{}, invalid("input_blob", "%v", err)
	}
	in.ChainInput = upload.Input
	return given{count: upload.Rows, uploaded: true, all: func(yield func(store.RowInput, error) bool) {
		decoder := json.NewDecoder(&partReader{left: upload.Parts, fetch: fetch})
		for range upload.Rows {
			var row store.RowInput
			if err := decoder.Decode(&row); !yield(row, err) || err != nil {
				return
			}
		}
	}}, nil
}

// partReader joins an upload's parts, and holds one at a time.
type partReader struct {
	left  []string
	fetch func(name string) ([]byte, error)
	part  bytes.Reader
}

func (p *partReader) Read(buffer []byte) (int, error) {
	if p.part.Len() == 0 {
		if len(p.left) == 0 {
			return 0, io.EOF
		}
		data, err := p.fetch(p.left[0])
		if errors.Is(err, store.ErrNotFound) {
			return 0, invalid("rows", "another batch of this id ended while they were sent: start this one again")
		} else if err != nil {
			return 0, err
		}
		p.left = p.left[1:]
		p.part.Reset(data)
	}
	return p.part.Read(buffer)
}

// storeRows makes the store's rows the given ones, or refuses them before it has changed any. Cut
// short, it can be done again. Begun means that the store has a run of the batch.
func (r *Runner) storeRows(ctx context.Context, id string, rows given, fresh, begun bool) error {
	if rows.count == 0 && !fresh {
		return nil
	}
	tally, err := r.Store.Tally(ctx, id)
	if err != nil {
		return err
	}
	discard, moves := fresh && rows.uploaded, newMoves()
	err = r.eachPair(ctx, id, rows, func(old store.Run, row *store.RowInput) error {
		switch {
		case discard:
		case fresh && old.Started():
			return invalid("fresh", "rows of this batch have run: pick another id, or remove it with `dormouse chain rm`")
		case row == nil && old.Started():
			return invalid("rows", "row %d is missing here, and has been run: pick another id, or leave rows out to go on with those", old.Row)
		case row != nil && row.Unreadable != "" && old.Chain.Status == api.StatusCompleted: // To fail it would lose its result.
			return invalid("rows", "row %d has completed, and cannot be read here: %s", old.Row, row.Unreadable)
		case row != nil && !row.Matches(old):
			return moves.check(old, *row)
		}
		return nil
	})
	if err != nil || rows.count == 0 {
		return err
	}

	switch surplus := tally.Rows > rows.count; {
	case discard && begun, surplus && !begun:
		err = r.Store.TrimRows(ctx, id, 0) // The run's blobs stay: the new rows' pictures are among them.
	case surplus:
		err = r.Store.TrimRows(ctx, id, rows.count)
	}
	if err != nil {
		return err
	}
	return r.writeRows(ctx, id, rows)
}

// moves tells a completed row that has moved from one that was edited. Rows are matched by position, so all
// that follow an insertion would be paid for again, and their tools called again.
type moves struct {
	// left and came have the numbers of the rows that differ, by what they had and by what they are given.
	left, came map[string]int
}

func newMoves() moves { return moves{map[string]int{}, map[string]int{}} }

// check takes, in order, each row that is not as it is stored.
func (m moves) check(old store.Run, row store.RowInput) error {
	had, given := digest(old.Vars), digest(row.Vars)
	from, to := m.left[given], old.Row
	if old.Chain.Status == api.StatusCompleted {
		m.left[had] = old.Row
		if from == 0 && m.came[had] > 0 {
			from, to = old.Row, m.came[had]
		}
	}
	if from > 0 {
		return invalid("rows", "row %d has completed, and is row %d here: rows are matched by position, so put it back, give --fresh, or pick another id", from, to)
	}
	if !old.CreatedAt.IsZero() { // No completed row comes after a new one.
		m.came[given] = old.Row
	}
	return nil
}

// writeRows mends the stored rows that differ, and adds the rest.
func (r *Runner) writeRows(ctx context.Context, id string, rows given) error {
	var (
		page []store.Run
		size int
	)
	flush := func() error {
		full := page
		page, size = nil, 0
		return r.Store.AddRows(ctx, full)
	}
	err := r.eachPair(ctx, id, rows, func(old store.Run, row *store.RowInput) error {
		switch {
		case row == nil:
			return nil
		case old.CreatedAt.IsZero():
			give(&old, *row)
			for name, value := range row.Vars {
				size += len(name) + len(value)
			}
			if page = append(page, old); len(page) == rowsWritten || size >= bytesWritten {
				return flush()
			}
		case !row.Matches(old):
			_, err := r.Store.UpdateRun(ctx, old.RunKey, func(run *store.Run) error { give(run, *row); return nil })
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func give(row *store.Run, in store.RowInput) {
	row.Vars, row.Label, row.Unreadable = in.Vars, in.Label, in.Unreadable
	reopen(row)
}

// eachPair visits each stored row with the given one of its number, which is nil if there is none. A
// row that the store lacks has only its key.
func (r *Runner) eachPair(ctx context.Context, id string, rows given, visit func(store.Run, *store.RowInput) error) error {
	next, stop := iter.Pull2(r.rows(ctx, id))
	defer stop()
	stored, failure, more := next()
	number := 0
	for row, err := range rows.all {
		if err := cmp.Or(err, failure); err != nil {
			return err
		}
		number++
		old := store.Run{RunKey: store.RunKey{ID: id, Row: number}}
		if more && stored.Row == number {
			old = stored
			stored, failure, more = next()
		}
		if err := visit(old, &row); err != nil {
			return err
		}
	}
	for ; more && failure == nil; stored, failure, more = next() {
		if err := visit(stored, nil); err != nil {
			return err
		}
	}
	return failure
}
