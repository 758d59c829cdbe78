package chain

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/store"
)

// BatchPlan is what a workflow needs to know of a batch.
type BatchPlan struct {
	Ownership Ownership `json:"hold"`
	// Lanes is how many rows are to run at once.
	Lanes int `json:"lanes"`
}

// OpenBatch is [Runner.Open] for a batch. Only once it has accepted the input does it store the
// rows, and make each pending that has not completed, or that the input would not give again.
func (r *Runner) OpenBatch(ctx context.Context, own Ownership, in api.BatchInput) (BatchPlan, error) {
	earlier, err := r.Store.Run(ctx, own.RunKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return BatchPlan{}, err
	}
	in.Concurrency = cmp.Or(in.Concurrency, earlier.Concurrency, defaults.Concurrency)
	if in.Resume {
		in.Budget = cmp.Or(in.Budget, earlier.Budget)
	}
	if in.Resume && earlier.Chain.Status != api.StatusCompleted {
		in.Limit = cmp.Or(in.Limit, earlier.Limit)
	}
	rows, err := r.receive(ctx, own.ID, &in)
	if err != nil {
		return BatchPlan{}, err
	}
	run, err := r.open(ctx, own, in, func(missing missingVars, batch *store.Run) error {
		if err := checkColumns(batch, r.rowInputs(ctx, own.ID, rows), missing, in.Resume); err != nil {
			return err
		}
		batch.RunKey, batch.Limit = own.RunKey, in.Limit
		if err := cmp.Or(r.checkTrial(ctx, *batch, earlier, in.Fresh), r.openBudget(ctx, batch, earlier, in)); err != nil {
			return err
		}
		if err := r.storeRows(ctx, own.ID, rows, in.Fresh, !earlier.CreatedAt.IsZero()); err != nil {
			return err
		}
		return r.queueRows(ctx, batch, earlier, in.Resume)
	})
	if err != nil {
		return BatchPlan{}, err
	}
	due, err := r.tallyDue(ctx, run)
	return BatchPlan{Ownership: own, Lanes: min(run.Concurrency, due.Rows-due.Completed)}, err
}

// queueRows makes pending each row that the batch is to run. It leaves the rows past a trial's as they are.
func (r *Runner) queueRows(ctx context.Context, batch *store.Run, earlier store.Run, resumed bool) error {
	tally, err := r.Store.Tally(ctx, batch.ID)
	if err != nil {
		return err
	}
	if batch.Limit >= tally.Rows {
		batch.Limit = 0
	}
	first := 1
	if resumed || earlier.CreatedAt.IsZero() {
		first = earlier.Unreviewed
	}
	if first > 0 {
		if err := r.reviewRows(ctx, first, *batch, earlier); err != nil {
			return err
		}
	}
	if first > 0 && batch.Limit > 0 {
		batch.Unreviewed = max(first, batch.Limit+1)
	}
	if batch.Limit > 0 {
		err = r.requeueTrial(ctx, *batch)
	} else {
		err = r.Store.RequeueRows(ctx, batch.ID)
	}
	if err != nil {
		return err
	}
	tally, err = r.Store.Tally(ctx, batch.ID)
	batch.Kept = tally.Completed
	return err
}

// rowInputs gives the rows of the input or, if it has none, those in the store.
func (r *Runner) rowInputs(ctx context.Context, id string, rows givenRows) iter.Seq2[staging.RowInput, error] {
	return func(yield func(staging.RowInput, error) bool) {
		for row, err := range rows.all {
			if !yield(row, err) {
				return
			}
		}
		for row, err := range r.rows(ctx, id) {
			if rows.count > 0 || !yield(staging.RowInput{Vars: row.Vars, Unreadable: row.Unreadable}, err) {
				return
			}
		}
	}
}

// rows yields the stored rows in order, a page at a time.
func (r *Runner) rows(ctx context.Context, id string) iter.Seq2[store.Run, error] {
	return r.rowsBetween(ctx, id, 1, 0)
}

// rowsBetween is [Runner.rows] for those from first to last, or to the end if last is 0.
func (r *Runner) rowsBetween(ctx context.Context, id string, first, last int) iter.Seq2[store.Run, error] {
	return func(yield func(store.Run, error) bool) {
		for after := first - 1; ; {
			page, err := r.Store.Rows(ctx, id, after, 100)
			if err != nil {
				yield(store.Run{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, row := range page {
				if last > 0 && row.Row > last || !yield(row, nil) {
					return
				}
				after = row.Row
			}
		}
	}
}

// CloseBatch records how a batch ended, and deletes its upload. One whose lanes all came to their end
// has failed all the same, if a row that it was to run did not complete.
func (r *Runner) CloseBatch(ctx context.Context, end Ending) (api.BatchResult, error) {
	if err := r.Store.DeleteRun(ctx, staging.UploadID(end.Ownership.ID)); err != nil && !errors.Is(err, store.ErrNotFound) {
		return api.BatchResult{}, err
	}
	result, err := r.batchResult(ctx, end)
	if err != nil {
		return api.BatchResult{}, err
	}
	_, err = r.Store.UpdateRun(ctx, end.Ownership.RunKey, func(run *store.Run) error {
		if !end.applies(*run) {
			return errUnchanged
		}
		run.Chain.Status, run.Chain.Error = result.Status, result.Error
		run.Chain.Usage = result.Usage
		return nil
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	return result, err
}

func (r *Runner) batchResult(ctx context.Context, end Ending) (result api.BatchResult, err error) {
	result = api.BatchResult{ID: end.Ownership.ID, Status: end.Status, Error: end.Error}
	result.Tally, err = r.Store.Tally(ctx, result.ID)
	if err != nil || end.Status != api.StatusCompleted {
		return result, err
	}
	batch, err := r.Store.Run(ctx, end.Ownership.RunKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return result, err
	}
	due := result.Tally
	if batch.Limit > 0 {
		due, err = r.tallyDue(ctx, batch)
		if err != nil {
			return result, err
		}
		result.Limit, result.Estimate = batch.Limit, estimate(due, result.Rows)
	}
	left := due.Rows - due.Completed
	if spent := budget.PermitBatch(batch); spent != nil && left > due.Failed {
		result.Status, result.BudgetSpent = api.StatusFailed, true
		result.Error = fmt.Sprintf("%v, and left %d of %d rows pending", spent, left-due.Failed, due.Rows)
	} else if left > 0 {
		result.Status, result.Error = api.StatusFailed, fmt.Sprintf("%d of %d rows did not complete", left, due.Rows)
	}
	return result, nil
}

// New rows go to the store in one write, until there are this many rows or bytes.
const (
	rowsWritten  = 500
	bytesWritten = 4 << 20
)

// givenRows is the rows that a batch was started with. It has none if those in the store are to serve.
type givenRows struct {
	count int
	// all can be read any number of times.
	all      iter.Seq2[staging.RowInput, error]
	uploaded bool
	// keyed means that they are matched to the stored rows by their keys, and not by position.
	keyed bool
}

// receive returns an input's rows, and gives it the rest of its upload if it names one.
func (r *Runner) receive(ctx context.Context, id string, in *api.BatchInput) (givenRows, error) {
	inline := givenRows{count: len(in.Rows), all: func(yield func(staging.RowInput, error) bool) {
		for _, vars := range in.Rows {
			if !yield(staging.RowInput{Vars: vars}, nil) {
				return
			}
		}
	}}
	if in.InputBlob == "" {
		return inline, nil
	}
	fetch := func(name string) ([]byte, error) {
		return r.Store.Blob(ctx, store.RunBlobs(staging.UploadID(id)), name)
	}
	data, err := fetch(in.InputBlob)
	if errors.Is(err, store.ErrNotFound) {
		return inline, nil // It is an input with no rows, which is among the run's own blobs.
	} else if err != nil {
		return givenRows{}, err
	}
	var upload staging.Upload
	if err := json.Unmarshal(data, &upload); err != nil {
		return givenRows{}, invalid("input_blob", "%v", err)
	}
	in.ChainInput = upload.Input
	return givenRows{count: upload.Rows, uploaded: true, keyed: upload.Keyed, all: func(yield func(staging.RowInput, error) bool) {
		decoder := json.NewDecoder(&partReader{left: upload.Parts, fetch: fetch})
		for range upload.Rows {
			var row staging.RowInput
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
func (r *Runner) storeRows(ctx context.Context, id string, rows givenRows, fresh, begun bool) error {
	if rows.count == 0 && !fresh {
		return nil
	}
	if rows.keyed && begun && !fresh {
		return r.mergeRows(ctx, id, rows)
	}
	tally, err := r.Store.Tally(ctx, id)
	if err != nil {
		return err
	}
	discard := fresh && rows.uploaded
	moved := moves{left: map[string]int{}, came: map[string]int{}}
	err = r.eachPair(ctx, id, rows, func(old store.Run, row *staging.RowInput) error {
		switch {
		case discard:
		case fresh && old.Started():
			return invalid("fresh", "rows of this batch have run: pick another id, or remove it with `dormouse chain rm`")
		case row == nil && old.Started():
			return invalid("rows", "row %d is missing here, and has been run: pick another id, or leave rows out to go on with those", old.Row)
		case row != nil && row.Unreadable != "" && old.Chain.Status == api.StatusCompleted:
			return errResultLost(old.Row, *row)
		case row != nil && !row.Matches(old):
			return moved.check(old, *row)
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

// errResultLost refuses a row that has completed and cannot be read any more, since to fail it would lose its result.
func errResultLost(number int, row staging.RowInput) error {
	return invalid("rows", "row %d has completed, and cannot be read here: %s", number, row.Unreadable)
}

// moves tells a completed row that has moved from one that was edited. Rows are matched by position, so all
// that follow an insertion would be paid for again, and their tools called again.
type moves struct {
	// left and came have the numbers of the rows that differ, by a digest of their old and of their new variables.
	left, came map[string]int
}

// check takes, in order, each row that is not as it is stored.
func (m moves) check(old store.Run, row staging.RowInput) error {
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

// writeRows updates the stored rows that differ, and adds the rest.
func (r *Runner) writeRows(ctx context.Context, id string, rows givenRows) error {
	w := rowWriter{Runner: r}
	err := r.eachPair(ctx, id, rows, func(old store.Run, row *staging.RowInput) error {
		switch {
		case row == nil:
		case old.CreatedAt.IsZero():
			return w.add(ctx, old.RunKey, *row)
		case !row.Matches(old):
			return w.change(ctx, old.RunKey, *row)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return w.flush(ctx)
}

// A rowWriter stores rows' inputs, and the new ones a page at a time.
type rowWriter struct {
	*Runner
	page []store.Run
	size int
}

func (w *rowWriter) add(ctx context.Context, key store.RunKey, in staging.RowInput) error {
	row := store.Run{RunKey: key}
	setInput(&row, in)
	for name, value := range in.Vars {
		w.size += len(name) + len(value)
	}
	w.page = append(w.page, row)
	if len(w.page) == rowsWritten || w.size >= bytesWritten {
		return w.flush(ctx)
	}
	return nil
}

func (w *rowWriter) change(ctx context.Context, key store.RunKey, in staging.RowInput) error {
	_, err := w.Store.UpdateRun(ctx, key, func(row *store.Run) error { setInput(row, in); return nil })
	return err
}

func (w *rowWriter) flush(ctx context.Context) error {
	full := w.page
	w.page, w.size = nil, 0
	return w.Store.AddRows(ctx, full)
}

// setInput gives a stored row other variables, and makes it pending.
func setInput(row *store.Run, in staging.RowInput) {
	row.Key, row.Label = in.Key, in.Label
	row.Vars, row.Unreadable = in.Vars, in.Unreadable
	reopen(row)
}

// eachPair visits each stored row with the given one of its number, which is nil if there is none. A
// row that the store lacks has only its key.
func (r *Runner) eachPair(ctx context.Context, id string, rows givenRows, visit func(store.Run, *staging.RowInput) error) error {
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

// reviewRows checks what each row from first on has done against the batch that is about to take the place of earlier. A
// completed row that would not give the same again becomes pending. No result is deleted until its row runs,
// so to undo a change to the chain costs only the rows that it reached.
func (r *Runner) reviewRows(ctx context.Context, first int, batch, earlier store.Run) error {
	for row, err := range r.rowsBetween(ctx, batch.ID, first, batch.Limit) {
		if err != nil {
			return err
		}
		if !r.review(&row, batch, earlier) {
			continue
		}
		_, err = r.Store.UpdateRun(ctx, row.RunKey, func(row *store.Run) error {
			r.review(row, batch, earlier)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// review marks a row's results as stale or not, and reports whether that changed the row.
func (r *Runner) review(row *store.Run, batch, earlier store.Run) (changed bool) {
	if !row.Started() || len(row.Ledger) != len(row.Chain.Tasks) {
		return false
	}
	for j, old := range row.Chain.Tasks {
		// A row that does not say which settings it ran with had those of its batch.
		i := slices.IndexFunc(earlier.Chain.Tasks, func(task api.Task) bool { return task.Name() == old.Name() })
		if row.Ledger[j].Settings == "" && i >= 0 {
			row.Ledger[j].Settings = settingsDigest(earlier.Chain.Tasks[i])
		}
	}
	next := unstarted(*row, batch)
	kept := r.inherit(&next, *row, func(task api.Task, j int) bool { return row.Ledger[j].Settings == settingsDigest(task) })
	for j, old := range row.Chain.Tasks {
		stale := old.Status == api.StatusCompleted && !kept[j]
		changed = changed || stale != row.Ledger[j].Stale
		row.Ledger[j].Stale = stale
	}
	if row.Chain.Status == api.StatusCompleted && !sameOutcome(row.Chain, next.Chain) {
		reopen(row)
		return true
	}
	return changed
}

// sameOutcome reports whether next, with the results that it has kept, is all that a completed row was.
func sameOutcome(row, next api.Chain) bool {
	same := func(old, task api.Task) bool { return old.Name() == task.Name() && task.Status == api.StatusCompleted }
	return slices.EqualFunc(row.Tasks, next.Tasks, same) && digest(row.Output) == digest(output(next.Tasks))
}

// reopen makes a row pending. It leaves the row its ledger, so that tasks which a change does not reach are
// not run again.
func reopen(row *store.Run) { row.Chain.Status, row.Chain.Output = api.StatusPending, nil }

// settingsDigest stands for all that decides a task's result, beside its messages.
func settingsDigest(task api.Task) string {
	if task.Template == nil {
		return ""
	}
	return digest([]any{task.Template.Strategy, task.Template.Model, options(task.Template), task.ResultValidators})
}
