package mongo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// A followUp is a [store.FollowUp]'s document. The body is the whole of it, and the rest is for queries.
type followUp struct {
	ID       string             `bson:"_id"`
	Ref      sessionRef         `bson:",inline"`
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

func followUpDocument(ref sessionRef, f store.FollowUp) (followUp, error) {
	body, _, err := roundTrip(f)
	if err != nil {
		return followUp{}, fmt.Errorf("follow-up %q: %w", f.ID, err)
	}
	if len(body) > documentBytes {
		return followUp{}, fmt.Errorf("follow-up %q is over %d MiB: shorten its text, arguments or output", f.ID, documentBytes>>20)
	}
	d := followUp{
		ID: f.ID, Ref: ref, Revision: bson.NewObjectID(), Seq: f.Seq, Kind: f.Kind, Stage: f.Stage, Done: f.Stage == store.StageDone,
		Queue: f.Queue, CreatedAt: f.CreatedAt.UnixNano(), Body: body,
	}
	if f.Delivery != nil {
		d.Webhook = f.Delivery.Webhook
	}
	return d, nil
}

func (d followUp) decode() (f store.FollowUp, err error) {
	err = json.Unmarshal(d.Body, &f)
	return f, err
}

// FollowUp implements [store.FollowUps].
func (s *Store) FollowUp(ctx context.Context, id string) (store.FollowUp, error) {
	f, err := retry(func() (none store.FollowUp, _ error) {
		roots, err := s.rootsFiling(ctx, id)
		if err != nil {
			return none, err
		}
		d, err := s.fetchFollowUp(ctx, id)
		if errors.Is(err, store.ErrNotFound) && len(roots) > 0 {
			var filed []followUp
			filed, err = roots[0].filed()
			if err == nil {
				d = filed[slices.Index(roots[0].Filing.IDs, id)]
			}
		}
		if err != nil {
			return none, err
		}
		return d.decode()
	})
	return f, s.explain(err)
}

// UpdateFollowUp implements [store.FollowUps].
func (s *Store) UpdateFollowUp(ctx context.Context, id string, change func(*store.FollowUp) error) (store.FollowUp, error) {
	roots, err := s.rootsFiling(ctx, id)
	if err != nil {
		return store.FollowUp{}, s.explain(err)
	}
	for _, filer := range roots { // To file nothing flushes what is there.
		if err := s.FileFollowUps(ctx, filer.Name, nil); err != nil && !errors.Is(err, store.ErrNotFound) {
			return store.FollowUp{}, err
		}
	}
	f, err := retryLocked(ctx, s.locks, "errand "+id, func() (f store.FollowUp, _ error) {
		d, err := s.fetchFollowUp(ctx, id)
		if err == nil {
			f, err = d.decode()
		}
		if err != nil {
			return f, err
		}
		changed := f
		if err := change(&changed); err != nil {
			return f, changeError{err}
		}
		f.Stage, f.Verdict, f.Outcome, f.Call, f.Delivery = changed.Stage, changed.Verdict, changed.Outcome, changed.Call, changed.Delivery
		next, err := followUpDocument(d.Ref, f)
		if err != nil {
			return f, err
		}
		return f, swap(ctx, s.followUps, bson.M{"_id": id, "revision": d.Revision}, next)
	})
	return f, s.explain(err)
}

// fetchFollowUp does not see a follow-up that is only in a filing.
func (s *Store) fetchFollowUp(ctx context.Context, id string) (followUp, error) {
	found, _, err := s.findFollowUps(ctx, bson.M{"_id": id}, options.Find())
	if len(found) == 0 {
		return followUp{}, cmp.Or(err, notFound("follow-up", id))
	}
	return found[0], nil
}

// findFollowUps returns the documents that match and whose session exists, and the references of the rest.
func (s *Store) findFollowUps(ctx context.Context, filter bson.M, settings *options.FindOptionsBuilder) ([]followUp, map[sessionRef]bool, error) {
	var (
		found []followUp
		refs  []sessionRef
	)
	for d, err := range find[followUp](ctx, s.followUps, filter, settings) {
		if err != nil {
			return nil, nil, err
		}
		found = append(found, d)
		refs = append(refs, d.Ref)
	}
	gone, err := s.gone(ctx, refs)
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(found, func(d followUp) bool { return gone[d.Ref] }), gone, nil
}

// FollowUps implements [store.FollowUps].
func (s *Store) FollowUps(ctx context.Context, filter store.FollowUpFilter) ([]store.FollowUp, error) {
	followUps, err := retry(func() (followUps []store.FollowUp, _ error) {
		unflushed, err := s.unflushedFollowUps(ctx, filter)
		if err != nil {
			return nil, err
		}
		flushed, err := s.flushedFollowUps(ctx, filter)
		if err != nil {
			return nil, err
		}
		latest := map[string]followUp{}
		for _, d := range slices.Concat(unflushed, flushed) {
			latest[d.ID] = d
		}
		all := slices.SortedFunc(maps.Values(latest), func(a, b followUp) int {
			if filter.Session != "" {
				return cmp.Compare(a.Seq, b.Seq)
			}
			return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.Ref.Session, b.Ref.Session), cmp.Compare(a.Seq, b.Seq))
		})
		if filter.Limit > 0 {
			all = all[:min(len(all), filter.Limit)]
		}
		for _, d := range all {
			e, err := d.decode()
			if err != nil {
				return nil, err
			}
			followUps = append(followUps, e)
		}
		return followUps, nil
	})
	return followUps, s.explain(err)
}

// unflushedFollowUps returns those that match and are only in a filing.
func (s *Store) unflushedFollowUps(ctx context.Context, f store.FollowUpFilter) (all []followUp, _ error) {
	filter, index := bson.M{"filing.ids": bson.M{"$exists": true}}, "dormouse_filing"
	if f.Session != "" {
		filter["_id"], index = f.Session, "_id_"
	}
	roots, err := s.filings(ctx, filter, index)
	if err != nil {
		return nil, err
	}
	for _, filer := range roots {
		filed, err := filer.filed()
		if err != nil {
			return nil, err
		}
		flushed, _, err := s.flushed(ctx, filer.Filing.IDs)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(filed, func(d followUp) bool { return flushed[d.ID] || !d.matches(f) })...)
	}
	return all, nil
}

func (d followUp) matches(f store.FollowUpFilter) bool {
	return (f.Queue == "" || f.Queue == d.Queue) && (f.Webhook == "" || f.Webhook == d.Webhook) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, d.Kind)) && (len(f.Stages) == 0 || slices.Contains(f.Stages, d.Stage))
}

// flushedFollowUps returns those in the follow-ups collection that match.
func (s *Store) flushedFollowUps(ctx context.Context, f store.FollowUpFilter) ([]followUp, error) {
	filter, settings := followUpQuery(f)
	for deleted := []string(nil); ; {
		found, gone, err := s.findFollowUps(ctx, filter, settings)
		if err != nil || len(gone) == 0 || f.Limit <= 0 {
			return found, err
		}
		for ref := range gone { // Their follow-ups have used up some of the limit.
			deleted = append(deleted, ref.Space)
		}
		filter["space"] = bson.M{"$nin": deleted}
	}
}

// followUpQuery names the index, as the server would at times rather pass over every follow-up that is
// done than sort the few that are not.
func followUpQuery(f store.FollowUpFilter) (bson.M, *options.FindOptionsBuilder) {
	filter := bson.M{}
	for key, value := range map[string]string{"session": f.Session, "queue": f.Queue, "webhook": f.Webhook} {
		if value != "" {
			filter[key] = value
		}
	}
	if len(f.Kinds) > 0 {
		filter["kind"] = bson.M{"$in": f.Kinds}
	}
	if len(f.Stages) > 0 {
		filter["stage"] = bson.M{"$in": f.Stages}
	}
	done := slices.Contains(f.Stages, store.StageDone)
	open := slices.ContainsFunc(f.Stages, func(stage store.Stage) bool { return stage != store.StageDone })
	if done != open {
		filter["done"] = done
	}

	settings := sorted("created_at", "session", "seq").SetHint("dormouse_stage")
	switch {
	case f.Session != "" && done == open:
		settings = sorted("seq").SetHint("dormouse_order")
	case f.Session != "":
		settings = sorted("seq").SetHint("dormouse_session")
	case f.Queue != "":
		settings.SetHint("dormouse_queue")
	}
	return filter, settings.SetLimit(int64(max(f.Limit, 0))).SetAllowDiskUse(true)
}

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

// fileFollowUps makes the root's filing, of the follow-ups that are new. It first flushes any that an
// earlier writer left.
func (v *view) fileFollowUps(followUps []store.FollowUp) error {
	if err := v.flushFiling(); err != nil || len(followUps) == 0 {
		return err
	}
	ids := idsOf(followUps)
	roots, err := v.s.rootsFiling(v.ctx, bson.M{"$in": ids})
	if err != nil {
		return err
	}
	taken, err := v.s.takenIDs(v.ctx, ids)
	if err != nil {
		return err
	}
	for _, filer := range roots {
		for _, id := range filer.Filing.IDs {
			taken[id] = true
		}
	}
	var fresh []store.FollowUp
	for _, f := range followUps {
		if taken[f.ID] {
			continue
		}
		v.LastFollowUp++
		f.Session = v.Name
		f.Seq = v.LastFollowUp
		taken[f.ID] = true
		if _, err := followUpDocument(v.sessionRef(), f); err != nil { // or else no later write could flush it
			return err
		}
		fresh = append(fresh, f)
	}
	if len(fresh) == 0 {
		return nil
	}
	v.Filing = &filing{IDs: idsOf(fresh)}
	return v.set(&v.Filing.FollowUps, fresh)
}

// flushFiling moves the filing out of the root. Its follow-ups have been committed, so it does not matter who
// else flushes them, or whether this attempt wins.
func (v *view) flushFiling() error {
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
	for i, f := range followUps {
		var err error
		documents[i], err = followUpDocument(v.sessionRef(), f)
		if err != nil {
			return nil, err
		}
	}
	return documents, nil
}

// rootsFiling returns the roots whose filing has an id that meets the condition. As a rule there are none.
func (s *Store) rootsFiling(ctx context.Context, id any) ([]*view, error) {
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
	taken, gone, err := s.flushed(ctx, ids)
	if err != nil {
		return nil, err
	}
	for ref := range gone {
		if _, err := s.followUps.DeleteMany(ctx, ref.filter()); err != nil {
			return nil, err
		}
	}
	return taken, nil
}

// flushed returns those of the ids that the follow-ups collection holds for a session that exists, and
// the deleted sessions for which it holds others.
func (s *Store) flushed(ctx context.Context, ids []string) (map[string]bool, map[sessionRef]bool, error) {
	brief := options.Find().SetProjection(bson.M{"session": 1, "space": 1})
	found, gone, err := s.findFollowUps(ctx, bson.M{"_id": bson.M{"$in": ids}}, brief)
	flushed := map[string]bool{}
	for _, d := range found {
		flushed[d.ID] = true
	}
	return flushed, gone, err
}

func idsOf(followUps []store.FollowUp) (ids []string) {
	for _, f := range followUps {
		ids = append(ids, f.ID)
	}
	return ids
}

// namesAtOnce bounds the list in one query.
const namesAtOnce = 1000

// A sessionRef names the session of a follow-up or a charge. Those are not reached through the root, so a
// reader may find one that has outlived its session, and must ask [Store.gone] afterwards.
type sessionRef struct {
	Session string `bson:"session"`
	Space   string `bson:"space"`
}

func (r root) sessionRef() sessionRef { return sessionRef{Session: r.Name, Space: r.Space} }

func (ref sessionRef) filter() bson.M { return bson.M{"session": ref.Session, "space": ref.Space} }

// gone returns those of the references whose session has been deleted. None of them ever comes back.
func (s *Store) gone(ctx context.Context, refs []sessionRef) (map[sessionRef]bool, error) {
	gone := map[sessionRef]bool{}
	for _, ref := range refs {
		gone[ref] = true
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(gone)), namesAtOnce) {
		var names []string
		for _, ref := range some {
			names = append(names, ref.Session)
		}
		filter := bson.M{"_id": bson.M{"$in": names}, "claimed": true}
		for found, err := range find[root](ctx, s.sessions, filter, options.Find().SetProjection(bson.M{"space": 1})) {
			if err != nil {
				return nil, err
			}
			delete(gone, found.sessionRef())
		}
	}
	return gone, nil
}
