package mongo

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// FollowUps implements [store.FollowUps].
func (s *Store) FollowUps(ctx context.Context, filter store.FollowUpFilter) ([]store.FollowUp, error) {
	followUps, err := retry(func() (followUps []store.FollowUp, _ error) {
		unsettled, err := s.unsettledFollowUps(ctx, filter)
		if err != nil {
			return nil, err
		}
		settled, err := s.settledFollowUps(ctx, filter)
		if err != nil {
			return nil, err
		}
		latest := map[string]followUp{}
		for _, d := range slices.Concat(unsettled, settled) {
			latest[d.ID] = d
		}
		all := slices.SortedFunc(maps.Values(latest), func(a, b followUp) int {
			if filter.Session != "" {
				return cmp.Compare(a.Seq, b.Seq)
			}
			return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.Home.Session, b.Home.Session), cmp.Compare(a.Seq, b.Seq))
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

// unsettledFollowUps returns those that match and are only in a filing.
func (s *Store) unsettledFollowUps(ctx context.Context, f store.FollowUpFilter) (all []followUp, _ error) {
	roots, index := bson.M{"filing.ids": bson.M{"$exists": true}}, "dormouse_filing"
	if f.Session != "" {
		roots["_id"], index = f.Session, "_id_"
	}
	holders, err := s.filings(ctx, roots, index)
	if err != nil {
		return nil, err
	}
	for _, holder := range holders {
		filed, err := holder.filed()
		if err != nil {
			return nil, err
		}
		settled, _, err := s.settled(ctx, holder.Filing.IDs)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(filed, func(d followUp) bool { return settled[d.ID] || !d.matches(f) })...)
	}
	return all, nil
}

func (d followUp) matches(f store.FollowUpFilter) bool {
	return (f.Queue == "" || f.Queue == d.Queue) && (f.Webhook == "" || f.Webhook == d.Webhook) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, d.Kind)) && (len(f.Stages) == 0 || slices.Contains(f.Stages, d.Stage))
}

// settledFollowUps returns those in the follow-ups collection that match.
func (s *Store) settledFollowUps(ctx context.Context, f store.FollowUpFilter) ([]followUp, error) {
	filter, settings := followUpQuery(f)
	for deleted := []string(nil); ; {
		found, gone, err := s.findFollowUps(ctx, filter, settings)
		if err != nil || len(gone) == 0 || f.Limit <= 0 {
			return found, err
		}
		for h := range gone { // Their follow-ups have used up some of the limit.
			deleted = append(deleted, h.Space)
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
