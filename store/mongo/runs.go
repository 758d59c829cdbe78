package mongo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// errorBytes is how much of a run's error its mark repeats.
const errorBytes cut = 2000

// UpdateRun implements [store.Runs].
func (s *Store) UpdateRun(ctx context.Context, key store.RunKey, change func(*store.Run) error) (store.Run, error) {
	run, err := retryLocked(ctx, s.locks, s.runRecord(key).space, func() (store.Run, error) {
		r, run, err := s.fetchRun(ctx, key)
		if err != nil {
			return run, err
		}
		created := run.CreatedAt
		if err := change(&run); err != nil {
			return run, changeError{err}
		}
		now := time.Now().UTC()
		run.RunKey, run.CreatedAt, run.UpdatedAt = key, cmp.Or(created, now), now
		body, err := encode(run)
		if err != nil {
			return run, fmt.Errorf("run %q: %w", key.ID, err)
		}
		if key.Row != 0 {
			return run, s.put(ctx, r, body, rowShape(run, r.raw))
		}
		return run, s.put(ctx, r, body, runShape(key.ID, run, r))
	})
	return run, s.explain(err)
}

// Run implements [store.Runs].
func (s *Store) Run(ctx context.Context, key store.RunKey) (store.Run, error) {
	run, err := s.run(ctx, key)
	return run, s.explain(err)
}

// Runs implements [store.Runs].
func (s *Store) Runs(ctx context.Context, status api.Status, limit int) ([]store.RunSummary, error) {
	if limit <= 0 {
		limit = math.MaxInt
	}
	if status == "" {
		all, _, err := s.ListRuns(ctx, store.RunsAll, store.Page{Limit: limit})
		return all, err
	}
	written := bson.A{status}
	if status == api.StatusPending {
		written = append(written, nil) // the default, in another program's document
	}
	// The server orders numbers. A priority that is absent, or is in quotes, is put in its place here.
	queue := func(priority bson.M, limit int) ([]store.RunSummary, error) {
		filter, settings := bson.M{"status": bson.M{"$in": written}, "priority": priority}, sorted("-priority", "_id").SetCollation(anyCase)
		found, err := s.summaries(ctx, filter, settings, limit, func(run store.RunSummary) bool { return run.Status == status })
		return summariesOf(found), err
	}
	numeric := bson.M{"$gte": math.Inf(-1)}
	ordered, err := queue(numeric, limit)
	if err != nil {
		return nil, s.explain(err)
	}
	others, err := queue(bson.M{"$not": numeric}, math.MaxInt)
	if err != nil || len(others) == 0 {
		return ordered, s.explain(err)
	}
	for _, other := range others {
		if !slices.ContainsFunc(ordered, func(run store.RunSummary) bool { return run.ID == other.ID }) {
			ordered = append(ordered, other)
		}
	}
	slices.SortStableFunc(ordered, func(a, b store.RunSummary) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.CreatedAt.Compare(b.CreatedAt))
	})
	return ordered[:min(len(ordered), limit)], nil
}

// DeleteRun implements [store.Runs]. The run goes last, so that what a crash leaves is still listed.
func (s *Store) DeleteRun(ctx context.Context, id string) error {
	hadRows, err := s.deleteRows(ctx, id)
	if err != nil {
		return s.explain(err)
	}
	blobsErr := s.DeleteSession(ctx, store.RunBlobs(id))
	if blobsErr != nil && !errors.Is(blobsErr, store.ErrNotFound) {
		return blobsErr
	}
	hadRun, err := s.remove(ctx, namedRecord(s.runs, id))
	if err == nil && !hadRun && !hadRows && blobsErr != nil {
		err = notFound("run", id)
	}
	return s.explain(err)
}

func (s *Store) runRecord(key store.RunKey) record {
	if key.Row == 0 {
		return namedRecord(s.runs, key.ID)
	}
	return record{in: s.rows, key: bson.M{"run": key.ID, "row": key.Row}, space: fmt.Sprint(rowSpaces(key.ID), key.Row)}
}

func (s *Store) run(ctx context.Context, key store.RunKey) (store.Run, error) {
	return retry(func() (store.Run, error) {
		r, run, err := s.fetchRun(ctx, key)
		switch {
		case err != nil || r.raw != nil:
			return run, err
		case key.Row != 0:
			return run, fmt.Errorf("row %d of run %q: %w", key.Row, key.ID, store.ErrNotFound)
		}
		return run, notFound("run", key.ID)
	})
}

// fetchRun gives a run that is absent only its key.
func (s *Store) fetchRun(ctx context.Context, key store.RunKey) (record, store.Run, error) {
	run := store.Run{RunKey: key}
	r, err := s.runRecord(key).fetch(ctx)
	switch {
	case err != nil || r.raw == nil:
	case key.Row != 0:
		run, err = s.row(ctx, r.raw)
	case !r.isOurs():
		run, err = s.foreignRun(ctx, key.ID, r.raw)
	default:
		run, err = s.ourRun(ctx, key.ID, r)
	}
	return r, run, err
}

func (s *Store) ourRun(ctx context.Context, id string, r record) (run store.Run, _ error) {
	if err := s.loadJSON(ctx, r.space, r.mark.Body, &run); err != nil {
		return run, err
	}
	requeued := statusOf(r.raw) == api.StatusPending && run.Chain.Status != api.StatusPending
	if requeued && r.mark.Adopted && run.Ledger == nil {
		return s.foreignRun(ctx, id, r.raw) // It never started, and its author may have corrected any of it.
	}
	takeEdits(&run, r)
	return run, nil
}

func runShape(id string, run store.Run, earlier record) shape {
	return func(m mark) any {
		summary := run.Summary()
		m.Kind = string(kindOf(summary))
		m.Summary, _ = json.Marshal(summary) // It holds only strings, numbers and times of today.
		m.Error, m.Vars = errorBytes.text(run.Chain.Error), varsHash(earlier.raw)
		m.Adopted = earlier.mark.Adopted || earlier.raw != nil && !earlier.isOurs()
		return fit(m, func(c cut) bson.D {
			if m.Adopted && len(run.Chain.Tasks) == 0 { // What could not be read must not be written over.
				return over(earlier.raw, bson.D{{Key: "status", Value: string(run.Chain.Status)}})
			}
			document := c.workflow(id, run.Chain, earlier.raw)
			if earlier.raw == nil {
				document = append(document, bson.E{Key: "_id", Value: timeID(run.CreatedAt)})
			}
			return document
		})
	}
}

type listedRun struct {
	store.RunSummary
	documentID bson.RawValue
}

func summariesOf(runs []listedRun) (summaries []store.RunSummary) {
	for _, run := range runs {
		summaries = append(summaries, run.RunSummary)
	}
	return summaries
}

// summaries lists up to limit of the runs that match filter, and that picks accepts.
func (s *Store) summaries(ctx context.Context, filter bson.M, settings *options.FindOptionsBuilder, limit int, picks func(store.RunSummary) bool) (all []listedRun, _ error) {
	brief := bson.M{"name": 1, "status": 1, "priority": 1, markKey + ".space": 1, markKey + ".revision": 1, markKey + ".summary": 1}
	settings.SetProjection(brief).SetBatchSize(int32(min(limit, 1000) + 1))
	seen := map[string]bool{}
	for document, err := range find[bson.Raw](ctx, s.runs, filter, settings) {
		if err != nil {
			return nil, err
		}
		id, named := document.Lookup("name").StringValueOK()
		if !named || seen[id] {
			continue
		}
		seen[id] = true
		summary, err := s.summary(ctx, id, document)
		// One that cannot be run must not keep the others from being listed.
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) || err == nil && !picks(summary) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, listedRun{summary, document.Lookup("_id")})
		if len(all) == limit {
			break
		}
	}
	return all, nil
}

// summary reads the whole run only if another program has written it, or edited it.
func (s *Store) summary(ctx context.Context, id string, brief bson.Raw) (summary store.RunSummary, _ error) {
	if json.Unmarshal(namedRecord(s.runs, id).with(brief).mark.Summary, &summary) == nil {
		if priority, _ := priorityOf(brief); summary.Priority == priority && summary.Status == statusOf(brief) {
			return summary, nil
		}
	}
	run, err := s.run(ctx, store.RunKey{ID: id})
	return run.Summary(), err
}
