package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const (
	// pageBytes is the size at which a page of rows ends, whether read or added.
	pageBytes = 4 << 20
	// rowsAtOnce is how many rows the server is asked for at a time.
	rowsAtOnce = 200
)

// A row's status, owner and time stand over those in its body, so the server can change them alone.
type row struct {
	Run    string     `bson:"run"`
	Row    int        `bson:"row"`
	Status api.Status `bson:"status"`
	Owner  string     `bson:"owner"`
	// Taker is the owner for as long as it has the row from TakeRow. No two rows of a run share one.
	Taker     *string `bson:"taker,omitempty"`
	UpdatedAt int64   `bson:"updated_at"` // Unix nanoseconds
	Usage     usage   `bson:",inline"`
	Mark      mark    `bson:"dormouse"`
}

// rowSpaces is what the spaces of a run's rows start with. A number follows.
func rowSpaces(id string) string { return fmt.Sprintf("row %q ", id) }

func rowShape(run store.Run, earlier bson.Raw) shape {
	return func(m mark) any {
		document := row{
			Run: run.ID, Row: run.Row, Status: run.Chain.Status, Owner: run.Owner,
			UpdatedAt: run.UpdatedAt.UnixNano(), Usage: usageOf(run.Chain.Usage), Mark: m,
		}
		if taker, ok := earlier.Lookup("taker").StringValueOK(); ok && taker == run.Owner && run.Chain.Status == api.StatusRunning {
			document.Taker = &taker
		}
		return document
	}
}

func (s *Store) row(ctx context.Context, raw bson.Raw) (run store.Run, _ error) {
	var document row
	if err := bson.Unmarshal(raw, &document); err != nil {
		return run, err
	}
	err := s.loadJSON(ctx, document.Mark.Space, document.Mark.Body, &run)
	run.Chain.Status, run.Owner, run.UpdatedAt = document.Status, document.Owner, time.Unix(0, document.UpdatedAt).UTC()
	return run, err
}

// AddRows implements [store.Rows].
func (s *Store) AddRows(ctx context.Context, rows []store.Run) error {
	rows, now := slices.Clone(rows), time.Now().UTC()
	for i := range rows {
		rows[i].CreatedAt, rows[i].UpdatedAt = now, now
	}
	return s.addRows(ctx, rows)
}

// addRows keeps the rows' own times.
func (s *Store) addRows(ctx context.Context, rows []store.Run) error {
	var (
		page []any
		size int
	)
	flush := func() (err error) {
		if len(page) > 0 {
			_, err = s.rows.InsertMany(ctx, page, options.InsertMany().SetOrdered(false))
		}
		page, size = nil, 0
		return ignoreDuplicates(err)
	}
	for _, run := range rows {
		body, err := encode(run)
		if err != nil {
			return fmt.Errorf("row %d of run %q: %w", run.Row, run.ID, err)
		}
		r, large := s.runRecord(run.RunKey), len(body) > recordValueBytes
		if !large {
			page = append(page, rowShape(run, nil)(r.nextMark(body)))
			size += len(body)
		}
		if large || size >= pageBytes {
			err = flush()
		}
		if large && err == nil {
			err = s.addLargeRow(ctx, r, run, body)
		}
		if err != nil {
			return s.explain(err)
		}
	}
	return s.explain(flush())
}

func (s *Store) addLargeRow(ctx context.Context, r record, run store.Run, body []byte) error {
	_, err := retry(func() (any, error) {
		r, err := r.fetch(ctx)
		if err != nil || r.raw != nil {
			return nil, err
		}
		return nil, s.put(ctx, r, body, rowShape(run, nil))
	})
	return err
}

// Rows implements [store.Rows].
func (s *Store) Rows(ctx context.Context, id string, after, limit int) ([]store.Run, error) {
	if limit <= 0 {
		return nil, nil
	}
	page, _, err := s.readRows(ctx, id, nil, after, limit)
	return page, err
}

// readRows returns the rows that have one of the statuses, or with none, all. Full means that their size ended the page.
func (s *Store) readRows(ctx context.Context, id string, statuses []api.Status, after, limit int) (_ []store.Run, full bool, _ error) {
	filter := bson.M{"run": id, "row": bson.M{"$gt": after}}
	settings := sorted("row").SetHint("dormouse_unique").SetLimit(int64(limit)).SetBatchSize(rowsAtOnce)
	if len(statuses) > 0 {
		filter["status"] = bson.M{"$in": statuses}
		settings.SetHint("dormouse_queue")
	}
	size := 0
	page, err := retry(func() (page []store.Run, _ error) {
		size = 0
		for raw, err := range find[bson.Raw](ctx, s.rows, filter, settings) {
			if err != nil {
				return nil, err
			}
			run, err := s.row(ctx, raw)
			if err != nil {
				return nil, err
			}
			spilled, _ := raw.Lookup(markKey, "body", "size").AsInt64OK()
			page = append(page, run)
			size += len(raw) + int(spilled)
			if size >= pageBytes {
				break
			}
		}
		return page, nil
	})
	return page, err == nil && size >= pageBytes, s.explain(err)
}

// TakeRow implements [store.Rows].
func (s *Store) TakeRow(ctx context.Context, id, owner string) (store.Run, error) {
	held := func() *driver.SingleResult {
		return s.rows.FindOne(ctx, bson.M{"run": id, "status": api.StatusRunning, "owner": owner},
			options.FindOne().SetSort(order("row")).SetHint("dormouse_queue"))
	}
	start := func() *driver.SingleResult {
		return s.rows.FindOneAndUpdate(ctx, bson.M{"run": id, "status": bson.M{"$in": bson.A{"", api.StatusPending}}},
			bson.M{"$set": bson.M{"status": api.StatusRunning, "owner": owner, "taker": owner, "updated_at": time.Now().UnixNano()}},
			options.FindOneAndUpdate().SetSort(order("row")).SetHint("dormouse_queue").SetReturnDocument(options.After))
	}
	taken, err := retry(func() (store.Run, error) {
		// The owner's other attempt may take the last row between the first two.
		for _, look := range []func() *driver.SingleResult{held, start, held} {
			switch raw, err := look().Raw(); {
			case err == nil:
				return s.row(ctx, raw)
			case driver.IsDuplicateKeyError(err):
				return store.Run{}, errLost
			case !errors.Is(err, driver.ErrNoDocuments):
				return store.Run{}, err
			}
		}
		return store.Run{}, notFound("a pending row of run", id)
	})
	return taken, s.explain(err)
}

// RequeueRows implements [store.Rows]. A crash may leave only the first few pending.
func (s *Store) RequeueRows(ctx context.Context, id string) error {
	_, err := s.rows.UpdateMany(ctx,
		bson.M{"run": id, "$nor": bson.A{bson.M{"status": api.StatusCompleted}, bson.M{"status": api.StatusPending, "owner": ""}}},
		bson.M{"$set": bson.M{"status": api.StatusPending, "owner": "", "updated_at": time.Now().UnixNano()}, "$unset": bson.M{"taker": ""}},
		options.UpdateMany().SetHint("dormouse_unique"))
	return s.explain(err)
}

// Tally implements [store.Rows]. It reads only an index, in which no write moves a row.
func (s *Store) Tally(ctx context.Context, id string) (api.Tally, error) {
	sums := bson.M{"_id": "$status", "rows": bson.M{"$sum": 1}}
	for _, key := range []string{"input", "output", "cached", "cache_write", "reasoning", "requests", "unreported", "estimated", "usd"} {
		sums[key] = bson.M{"$sum": "$" + key}
	}
	var groups []struct {
		Status api.Status `bson:"_id"`
		Rows   int        `bson:"rows"`
		Usage  usage      `bson:",inline"`
	}
	cursor, err := s.rows.Aggregate(ctx, []bson.M{{"$match": bson.M{"run": id}}, {"$group": sums}}, options.Aggregate().SetHint("dormouse_sums"))
	if err == nil {
		err = cursor.All(ctx, &groups)
	}
	var tally api.Tally
	counts := map[api.Status]*int{
		api.StatusRunning: &tally.Running, api.StatusCompleted: &tally.Completed,
		api.StatusFailed: &tally.Failed, api.StatusCancelled: &tally.Cancelled,
	}
	for _, group := range groups {
		tally.Rows += group.Rows
		tally.Usage.Merge(group.Usage.sum())
		*cmp.Or(counts[group.Status], new(int)) = group.Rows
	}
	return tally, s.explain(err)
}

// deleteRows reports whether the run had any.
func (s *Store) deleteRows(ctx context.Context, id string) (found bool, _ error) {
	prefix, removed := rowSpaces(id), map[int]bool{}
	withParts := bson.M{"space": bson.M{"$gt": prefix, "$lt": prefix + "~"}}
	for p, err := range find[part](ctx, s.parts, withParts, options.Find().SetProjection(bson.M{"_id": 0, "space": 1})) {
		if err != nil {
			return false, err
		}
		if number, _ := strconv.Atoi(strings.TrimPrefix(p.Space, prefix)); number != 0 && !removed[number] {
			was, err := s.remove(ctx, s.runRecord(store.RunKey{ID: id, Row: number}))
			if err != nil {
				return false, err
			}
			removed[number] = true
			found = found || was
		}
	}
	result, err := s.rows.DeleteMany(ctx, bson.M{"run": id})
	return found || err == nil && result.DeletedCount > 0, err
}

// TrimRows implements [store.Rows].
func (s *Store) TrimRows(ctx context.Context, id string, keep int) error {
	surplus := bson.M{"$gt": keep}
	withParts := bson.M{"run": id, "row": surplus, markKey + ".body.size": bson.M{"$gt": 0}}
	for large, err := range find[row](ctx, s.rows, withParts, options.Find().SetProjection(bson.M{"row": 1})) {
		if err == nil {
			_, err = s.remove(ctx, s.runRecord(store.RunKey{ID: id, Row: large.Row}))
		}
		if err != nil {
			return s.explain(err)
		}
	}
	_, err := s.rows.DeleteMany(ctx, bson.M{"run": id, "row": surplus})
	return s.explain(err)
}
