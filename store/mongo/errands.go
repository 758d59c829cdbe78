package mongo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// An errand is a [store.Errand]'s document. The body is the whole of it, and the rest is for queries.
type errand struct {
	ID       string           `bson:"_id"`
	Home     home             `bson:",inline"`
	Revision bson.ObjectID    `bson:"revision"`
	Seq      int64            `bson:"seq"`
	Kind     store.ErrandKind `bson:"kind"`
	Stage    store.Stage      `bson:"stage"`
	// Done leads the indexes in place of Stage. A scan is no snapshot, and could miss an errand that
	// moved in its index on the way from filed to started.
	Done      bool   `bson:"done"`
	Queue     string `bson:"queue"`
	Webhook   string `bson:"webhook"`
	CreatedAt int64  `bson:"created_at"` // Unix nanoseconds
	Body      []byte `bson:"body"`       // JSON
}

func errandDocument(h home, e store.Errand) (errand, error) {
	body, _, err := roundTrip(e)
	if err != nil {
		return errand{}, fmt.Errorf("errand %q: %w", e.ID, err)
	}
	if len(body) > documentBytes {
		return errand{}, fmt.Errorf("errand %q is over %d MiB: shorten its text, arguments or output", e.ID, documentBytes>>20)
	}
	d := errand{
		ID: e.ID, Home: h, Revision: bson.NewObjectID(), Seq: e.Seq, Kind: e.Kind, Stage: e.Stage, Done: e.Stage == store.StageDone,
		Queue: e.Queue, CreatedAt: e.CreatedAt.UnixNano(), Body: body,
	}
	if e.Delivery != nil {
		d.Webhook = e.Delivery.Webhook
	}
	return d, nil
}

func (d errand) decode() (e store.Errand, err error) {
	err = json.Unmarshal(d.Body, &e)
	return e, err
}

// Errand implements [store.Errands].
func (s *Store) Errand(ctx context.Context, id string) (store.Errand, error) {
	e, err := retry(func() (none store.Errand, _ error) {
		holders, err := s.filers(ctx, id)
		if err != nil {
			return none, err
		}
		d, err := s.fetchErrand(ctx, id)
		if errors.Is(err, store.ErrNotFound) && len(holders) > 0 {
			var filed []errand
			if filed, err = holders[0].filed(); err == nil {
				d = filed[slices.Index(holders[0].Filing.IDs, id)]
			}
		}
		if err != nil {
			return none, err
		}
		return d.decode()
	})
	return e, s.explain(err)
}

// UpdateErrand implements [store.Errands].
func (s *Store) UpdateErrand(ctx context.Context, id string, change func(*store.Errand) error) (store.Errand, error) {
	holders, err := s.filers(ctx, id)
	if err != nil {
		return store.Errand{}, s.explain(err)
	}
	for _, holder := range holders { // To file nothing settles what is there.
		if err := s.FileErrands(ctx, holder.Name, nil); err != nil && !errors.Is(err, store.ErrNotFound) {
			return store.Errand{}, err
		}
	}
	e, err := inTurn(ctx, s.locks, "errand "+id, func() (e store.Errand, _ error) {
		d, err := s.fetchErrand(ctx, id)
		if err == nil {
			e, err = d.decode()
		}
		if err != nil {
			return e, err
		}
		changed := e
		if err := change(&changed); err != nil {
			return e, changeError{err}
		}
		e.Stage, e.Verdict, e.Outcome, e.Call, e.Delivery = changed.Stage, changed.Verdict, changed.Outcome, changed.Call, changed.Delivery
		next, err := errandDocument(d.Home, e)
		if err != nil {
			return e, err
		}
		return e, swap(ctx, s.errands, bson.M{"_id": id, "revision": d.Revision}, next)
	})
	return e, s.explain(err)
}

// fetchErrand does not see an errand that is only in a filing.
func (s *Store) fetchErrand(ctx context.Context, id string) (errand, error) {
	found, _, err := s.findErrands(ctx, bson.M{"_id": id}, options.Find())
	if len(found) == 0 {
		return errand{}, cmp.Or(err, notFound("errand", id))
	}
	return found[0], nil
}

// findErrands returns the documents that match and whose session exists, and the homes of the rest.
func (s *Store) findErrands(ctx context.Context, filter bson.M, settings *options.FindOptionsBuilder) ([]errand, map[home]bool, error) {
	var (
		found []errand
		homes []home
	)
	for d, err := range find[errand](ctx, s.errands, filter, settings) {
		if err != nil {
			return nil, nil, err
		}
		found, homes = append(found, d), append(homes, d.Home)
	}
	gone, err := s.gone(ctx, homes)
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(found, func(d errand) bool { return gone[d.Home] }), gone, nil
}
