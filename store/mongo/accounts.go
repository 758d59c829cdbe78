package mongo

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// A charge is one payer's total. It is outside the root, as a session may have any number of payers.
type charge struct {
	Ref   sessionRef `bson:",inline"`
	Payer string     `bson:"payer"`
	Total usage      `bson:"total"`
}

// UpdateSettings implements [store.Accounts].
func (s *Store) UpdateSettings(ctx context.Context, session string, change func(*store.Settings) error) (store.Settings, error) {
	return write(ctx, s, s.sessions, session, func(v *view) (settings store.Settings, _ error) {
		if !v.Claimed {
			return settings, notFound("session", session)
		}
		if err := v.get(v.Settings, &settings); err != nil {
			return settings, err
		}
		if err := change(&settings); err != nil {
			return settings, changeError{err}
		}
		if _, _, err := roundTrip(settings); err != nil {
			return settings, fmt.Errorf("terms of session %q: %w", session, err)
		}
		return settings, v.set(&v.Settings, settings)
	})
}

// Charge implements [store.Accounts].
func (s *Store) Charge(ctx context.Context, session, payer string, total api.Usage) error {
	v, err := s.view(ctx, session)
	if err != nil || !v.Claimed {
		return s.explain(err)
	}
	earlier := bson.M{"session": session, "space": v.Space, "payer": payer, "total.requests": bson.M{"$lte": total.Requests}}
	next := charge{Ref: v.sessionRef(), Payer: payer, Total: usageOf(total)}
	result, err := s.charges.ReplaceOne(ctx, earlier, next, options.Replace().SetUpsert(true))
	switch {
	case driver.IsDuplicateKeyError(err): // The payer's total counts more requests, or has only just come.
		_, err = s.charges.ReplaceOne(ctx, earlier, next)
	case err == nil && result.UpsertedCount > 0:
		err = v.purgeIfDeleted()
	}
	return s.explain(err)
}

// Charged implements [store.Accounts].
func (s *Store) Charged(ctx context.Context, sessions ...string) (map[string]api.Usage, error) {
	all := map[string]api.Usage{}
	for names := range slices.Chunk(sessions, namesAtOnce) {
		sums, refs := map[sessionRef]api.Usage{}, []sessionRef{}
		// Dollars are added in one order, so that the same charges always give the same sum.
		for c, err := range find[charge](ctx, s.charges, bson.M{"session": bson.M{"$in": names}}, sorted("session", "space", "payer")) {
			if err != nil {
				return nil, s.explain(err)
			}
			sum := sums[c.Ref]
			sum.Merge(c.Total.sum())
			sums[c.Ref] = sum
			refs = append(refs, c.Ref)
		}
		gone, err := s.gone(ctx, refs)
		if err != nil {
			return nil, s.explain(err)
		}
		for h, sum := range sums {
			if !gone[h] {
				all[h.Session] = sum
			}
		}
	}
	return all, nil
}
