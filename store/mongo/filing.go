package mongo

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// A filing holds the follow-ups of one change. They join the root, and so at once with the rest of that
// change. Its writer, or else the next, copies them to the follow-ups collection, and only then drops
// them from the root. So a reader who looks at the roots first, and the collection second, misses none.
type filing struct {
	IDs       []string `bson:"ids"`
	FollowUps value    `bson:"errands"`
}

// FileFollowUps implements [store.FollowUps].
func (s *Store) FileFollowUps(ctx context.Context, session string, followUps []store.FollowUp) error {
	_, err := write(ctx, s, s.sessions, session, func(v *view) (any, error) {
		if !v.Claimed {
			return nil, notFound("session", session)
		}
		return nil, v.fileFollowUps(followUps)
	})
	return err
}

// fileFollowUps makes the root's filing, of the follow-ups that are new. It first settles any that an
// earlier writer left.
func (v *view) fileFollowUps(followUps []store.FollowUp) error {
	if err := v.settle(); err != nil || len(followUps) == 0 {
		return err
	}
	ids := idsOf(followUps)
	holders, err := v.s.filers(v.ctx, bson.M{"$in": ids})
	if err != nil {
		return err
	}
	taken, err := v.s.takenIDs(v.ctx, ids)
	if err != nil {
		return err
	}
	for _, holder := range holders {
		for _, id := range holder.Filing.IDs {
			taken[id] = true
		}
	}
	var fresh []store.FollowUp
	for _, e := range followUps {
		if taken[e.ID] {
			continue
		}
		v.LastFollowUp++
		e.Session, e.Seq, taken[e.ID] = v.Name, v.LastFollowUp, true
		if _, err := followUpDocument(v.home(), e); err != nil { // or else no later write could settle it
			return err
		}
		fresh = append(fresh, e)
	}
	if len(fresh) == 0 {
		return nil
	}
	v.Filing = &filing{IDs: idsOf(fresh)}
	return v.set(&v.Filing.FollowUps, fresh)
}

// settle moves the filing out of the root. Its follow-ups have been committed, so it does not matter who
// else settles them, or whether this attempt wins.
func (v *view) settle() error {
	if v.Filing == nil {
		return nil
	}
	documents, err := v.filed()
	if err != nil {
		return err
	}
	for len(documents) > 0 {
		_, err := v.s.followUps.InsertMany(v.ctx, documents, options.InsertMany().SetOrdered(false))
		if err == nil {
			break
		} else if ignoreDuplicates(err) != nil {
			return err
		}
		taken, err := v.s.takenIDs(v.ctx, v.Filing.IDs)
		if err != nil {
			return err
		}
		documents = slices.DeleteFunc(documents, func(d followUp) bool { return taken[d.ID] })
	}
	v.drop(v.Filing.FollowUps)
	v.Filing = nil
	return nil
}

// filed returns the documents that the root's filing is to become.
func (v *view) filed() ([]followUp, error) {
	var followUps []store.FollowUp
	if err := v.get(v.Filing.FollowUps, &followUps); err != nil {
		return nil, err
	}
	documents := make([]followUp, len(followUps))
	for i, e := range followUps {
		var err error
		if documents[i], err = followUpDocument(v.home(), e); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

// filers returns the roots whose filing has an id that meets the condition. As a rule there are none.
func (s *Store) filers(ctx context.Context, id any) ([]*view, error) {
	return s.filings(ctx, bson.M{"filing.ids": id}, "dormouse_filing")
}

func (s *Store) filings(ctx context.Context, filter bson.M, index string) (all []*view, _ error) {
	for found, err := range find[root](ctx, s.sessions, filter, options.Find().SetHint(index).SetProjection(bson.M{"space": 1, "filing": 1})) {
		if err != nil {
			return nil, err
		}
		all = append(all, &view{root: found, s: s, ctx: ctx})
	}
	return all, nil
}

// takenIDs returns those of the ids that the follow-ups collection holds. It first frees any that a
// deleted session has left there.
func (s *Store) takenIDs(ctx context.Context, ids []string) (map[string]bool, error) {
	taken, gone, err := s.settled(ctx, ids)
	if err != nil {
		return nil, err
	}
	for h := range gone {
		if _, err := s.followUps.DeleteMany(ctx, h.filter()); err != nil {
			return nil, err
		}
	}
	return taken, nil
}

// settled returns those of the ids that the follow-ups collection holds for a session that exists, and
// the deleted sessions for which it holds others.
func (s *Store) settled(ctx context.Context, ids []string) (map[string]bool, map[home]bool, error) {
	brief := options.Find().SetProjection(bson.M{"session": 1, "space": 1})
	found, gone, err := s.findFollowUps(ctx, bson.M{"_id": bson.M{"$in": ids}}, brief)
	settled := map[string]bool{}
	for _, d := range found {
		settled[d.ID] = true
	}
	return settled, gone, err
}

func idsOf(followUps []store.FollowUp) (ids []string) {
	for _, e := range followUps {
		ids = append(ids, e.ID)
	}
	return ids
}
