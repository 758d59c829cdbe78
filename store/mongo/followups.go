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

// A follow-up is a [store.FollowUp]'s document. The body is the whole of it, and the rest is for queries.
type followUp struct {
	ID       string             `bson:"_id"`
	Home     home               `bson:",inline"`
	Revision bson.ObjectID      `bson:"revision"`
	Seq      int64              `bson:"seq"`
	Kind     store.FollowUpKind `bson:"kind"`
	Stage    store.Stage        `bson:"stage"`
	// Done leads the indexes in place of Stage. A scan is no snapshot, and could miss a follow-up that
	// moved in its index on the way from filed to started.
	Done      bool   `bson:"done"`
	Queue     string `bson:"queue"`
	Webhook   string `bson:"webhook"`
	CreatedAt int64  `bson:"created_at"` // Unix nanoseconds
	Body      []byte `bson:"body"`       // JSON
}

func followUpDocument(h home, e store.FollowUp) (followUp, error) {
	body, _, err := roundTrip(e)
	if err != nil {
		return followUp{}, fmt.Errorf("follow-up %q: %w", e.ID, err)
	}
	if len(body) > documentBytes {
		return followUp{}, fmt.Errorf("follow-up %q is over %d MiB: shorten its text, arguments or output", e.ID, documentBytes>>20)
	}
	d := followUp{
		ID: e.ID, Home: h, Revision: bson.NewObjectID(), Seq: e.Seq, Kind: e.Kind, Stage: e.Stage, Done: e.Stage == store.StageDone,
		Queue: e.Queue, CreatedAt: e.CreatedAt.UnixNano(), Body: body,
	}
	if e.Delivery != nil {
		d.Webhook = e.Delivery.Webhook
	}
	return d, nil
}

func (d followUp) decode() (e store.FollowUp, err error) {
	err = json.Unmarshal(d.Body, &e)
	return e, err
}

// FollowUp implements [store.FollowUps].
func (s *Store) FollowUp(ctx context.Context, id string) (store.FollowUp, error) {
	e, err := retry(func() (none store.FollowUp, _ error) {
		holders, err := s.filers(ctx, id)
		if err != nil {
			return none, err
		}
		d, err := s.fetchFollowUp(ctx, id)
		if errors.Is(err, store.ErrNotFound) && len(holders) > 0 {
			var filed []followUp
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

// UpdateFollowUp implements [store.FollowUps].
func (s *Store) UpdateFollowUp(ctx context.Context, id string, change func(*store.FollowUp) error) (store.FollowUp, error) {
	holders, err := s.filers(ctx, id)
	if err != nil {
		return store.FollowUp{}, s.explain(err)
	}
	for _, holder := range holders { // To file nothing settles what is there.
		if err := s.FileFollowUps(ctx, holder.Name, nil); err != nil && !errors.Is(err, store.ErrNotFound) {
			return store.FollowUp{}, err
		}
	}
	e, err := inTurn(ctx, s.locks, "errand "+id, func() (e store.FollowUp, _ error) {
		d, err := s.fetchFollowUp(ctx, id)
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
		next, err := followUpDocument(d.Home, e)
		if err != nil {
			return e, err
		}
		return e, swap(ctx, s.followUps, bson.M{"_id": id, "revision": d.Revision}, next)
	})
	return e, s.explain(err)
}

// fetchFollowUp does not see a follow-up that is only in a filing.
func (s *Store) fetchFollowUp(ctx context.Context, id string) (followUp, error) {
	found, _, err := s.findFollowUps(ctx, bson.M{"_id": id}, options.Find())
	if len(found) == 0 {
		return followUp{}, cmp.Or(err, notFound("follow-up", id))
	}
	return found[0], nil
}

// findFollowUps returns the documents that match and whose session exists, and the homes of the rest.
func (s *Store) findFollowUps(ctx context.Context, filter bson.M, settings *options.FindOptionsBuilder) ([]followUp, map[home]bool, error) {
	var (
		found []followUp
		homes []home
	)
	for d, err := range find[followUp](ctx, s.followUps, filter, settings) {
		if err != nil {
			return nil, nil, err
		}
		found, homes = append(found, d), append(homes, d.Home)
	}
	gone, err := s.gone(ctx, homes)
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(found, func(d followUp) bool { return gone[d.Home] }), gone, nil
}
