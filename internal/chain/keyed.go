package chain

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/store"
)

// keyedRow is what is remembered of a stored row while others are matched to it.
type keyedRow struct {
	// number is the row's once those before it have closed up.
	number int
	// input is a digest of what it was given.
	input            string
	completed, given bool
}

// mergeRows is [Runner.storeRows] for rows with keys, such as a folder's files. A stored row keeps its results wherever its
// key now comes, and new rows go last. One whose key is gone stays if it has completed, and is otherwise dropped.
func (r *Runner) mergeRows(ctx context.Context, id string, rows givenRows) error {
	stored, err := r.matchRows(ctx, id, rows)
	if err != nil {
		return err
	}
	last, err := r.closeUp(ctx, id, stored)
	if err != nil {
		return err
	}
	w := rowWriter{Runner: r}
	for row, err := range rows.all {
		if err != nil {
			return err
		}
		if old := stored[row.Key]; old == nil {
			last++
			err = w.add(ctx, store.RunKey{ID: id, Row: last}, row)
		} else if old.input != inputDigest(row) {
			err = w.change(ctx, store.RunKey{ID: id, Row: old.number}, row)
		}
		if err != nil {
			return err
		}
	}
	return w.flush(ctx)
}

func inputDigest(in staging.RowInput) string { return digest([]any{in.Vars, in.Unreadable}) }

// matchRows returns the stored rows by key, or refuses given rows that would lose a result.
func (r *Runner) matchRows(ctx context.Context, id string, rows givenRows) (map[string]*keyedRow, error) {
	stored := map[string]*keyedRow{}
	for row, err := range r.rows(ctx, id) {
		switch completed := row.Chain.Status == api.StatusCompleted; {
		case err != nil:
			return nil, err
		case row.Key == "" && completed:
			return nil, invalid("rows", "row %d has completed, and was no file of a folder: pick another id, or give --fresh to discard it", row.Row)
		case row.Key != "" && stored[row.Key] == nil:
			stored[row.Key] = &keyedRow{input: inputDigest(staging.RowInput{Vars: row.Vars, Unreadable: row.Unreadable}), completed: completed, number: row.Row}
		}
	}
	for row, err := range rows.all {
		switch old := stored[row.Key]; {
		case err != nil:
			return nil, err
		case old == nil:
		case old.completed && row.Unreadable != "":
			return nil, errResultLost(old.number, row)
		default:
			old.given = true
		}
	}
	return stored, nil
}

// closeUp moves the rows that stay over those that are dropped, and returns how many stay. If it is cut short, a row is left
// in two places. The first of them counts, so the next attempt drops the other.
func (r *Runner) closeUp(ctx context.Context, id string, stored map[string]*keyedRow) (last int, _ error) {
	for row, err := range r.rows(ctx, id) {
		if err != nil {
			return 0, err
		}
		old := stored[row.Key]
		if old == nil || old.number != row.Row || !old.given && !old.completed {
			continue
		}
		last++
		if last == row.Row {
			continue
		}
		old.number = last
		if _, err := r.Store.UpdateRun(ctx, store.RunKey{ID: id, Row: last}, func(moved *store.Run) error { *moved = row; return nil }); err != nil {
			return 0, err
		}
	}
	return last, r.Store.TrimRows(ctx, id, last)
}
