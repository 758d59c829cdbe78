package mongo

import (
	"context"
	"encoding/base64"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/listing"
)

// searchBytes is the longest text that [facets] hold, since every call reads the root.
const searchBytes = 2 << 10

// facets repeat what a list filters by, where the server can read it. They only save work: a root that lacks
// them, as one does that an earlier format wrote, is read and judged here.
type facets struct {
	Status api.Status `bson:"status"`
	Agent  string     `bson:"agent"`
	Parent string     `bson:"parent"`
	// Text is [listing.Text], or absent if that is long.
	Text string `bson:"text,omitempty"`
}

// setFacets is for a root that is about to be written.
func (v *view) setFacets() error {
	if !v.Claimed || v.Facets != nil {
		return nil
	}
	session := store.Session{Name: v.Name}
	if err := errors.Join(v.get(v.Profile, &session.Profile), v.get(v.State, &session.State)); err != nil {
		return err
	}
	v.Facets = &facets{Status: session.Status, Agent: session.Agent, Parent: session.Parent}
	if text := listing.Text(session); len(text) <= searchBytes {
		v.Facets.Text = text
	}
	return nil
}

func indexLists(ctx context.Context, s *Store) error {
	_, err := s.sessions.Indexes().CreateMany(ctx, []driver.IndexModel{
		index("created_at", options.Index(), "created_at", "_id"),
		index("updated_at", options.Index(), "updated_at", "_id"),
	})
	return err
}

// ListSessions implements [store.Lists].
func (s *Store) ListSessions(ctx context.Context, filter store.SessionFilter, page store.Page) ([]store.Session, string, error) {
	place, err := listing.ParsePlace(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	order, want := "created_at", listing.Want(page)
	if filter.ByUpdate {
		order = "updated_at"
	}
	settings := sorted("-"+order, "-_id").SetHint("dormouse_" + order).SetBatchSize(int32(min(want, 1000))).
		SetMax(bson.D{{Key: order, Value: place.Nanos}, {Key: "_id", Value: place.Name}}).
		SetProjection(bson.M{"tail": 0, "trash": 0, "executions": 0, "filing": 0})
	all, err := retry(func() (all []store.Session, _ error) {
		for found, err := range find[root](ctx, s.sessions, sessionQuery(filter), settings) {
			if err != nil {
				return nil, err
			}
			session, err := (&view{root: found, s: s, ctx: ctx}).session()
			if err != nil {
				return nil, err
			}
			if listing.Picks(filter, session) {
				all = append(all, session)
			}
			if len(all) == want {
				break
			}
		}
		return all, nil
	})
	all, next := listing.Cut(all, page, listing.SessionCursor(filter))
	return all, next, s.explain(err)
}

// sessionQuery matches each session that the filter may pick.
func sessionQuery(f store.SessionFilter) bson.M {
	query := bson.M{"claimed": true}
	if len(f.Statuses) > 0 {
		statuses := bson.A{nil}
		for _, status := range f.Statuses {
			statuses = append(statuses, status)
		}
		query["facets.status"] = bson.M{"$in": statuses}
	}
	for key, value := range map[string]string{"facets.agent": f.Agent, "facets.parent": f.Parent} {
		if value != "" {
			query[key] = bson.M{"$in": bson.A{nil, value}}
		}
	}
	if f.Search != "" { // The place is null if there is no text, and -1 if the text lacks the search.
		place := bson.M{"$indexOfBytes": bson.A{"$facets.text", bson.M{"$literal": listing.Fold(f.Search)}}}
		query["$expr"] = bson.M{"$ne": bson.A{place, -1}}
	}
	return query
}

// ListRuns implements [store.Lists]. Its cursor is a document's _id, which another program may have given any type.
func (s *Store) ListRuns(ctx context.Context, kind store.RunKind, page store.Page) ([]store.RunSummary, string, error) {
	settings, filter := sorted("-_id").SetHint("_id_"), bson.M{}
	if page.Cursor != "" {
		before, err := base64.RawStdEncoding.DecodeString(page.Cursor)
		if err != nil || bson.Raw(before).Validate() != nil || bson.Raw(before).Lookup("_id").IsZero() {
			return nil, "", limits.ErrCursor
		}
		settings.SetMax(bson.D{{Key: "_id", Value: bson.Raw(before).Lookup("_id")}})
	}
	if kind != store.RunsAll {
		filter[markKey+".kind"] = bson.M{"$in": bson.A{nil, kind}}
	}
	found, err := s.summaries(ctx, filter, settings, listing.Want(page), func(run store.RunSummary) bool {
		return kind == store.RunsAll || kind == kindOf(run)
	})
	found, next := listing.Cut(found, page, func(run listedRun) string {
		cursor, _ := bson.Marshal(bson.M{"_id": run.documentID}) // It has just been read.
		return base64.RawStdEncoding.EncodeToString(cursor)
	})
	return summariesOf(found), next, s.explain(err)
}

func kindOf(run store.RunSummary) store.RunKind {
	if run.Batch {
		return store.RunsBatches
	}
	return store.RunsSingle
}

// ListRows implements [store.Lists].
func (s *Store) ListRows(ctx context.Context, id string, statuses []api.Status, page store.Page) ([]store.Run, string, error) {
	after, err := listing.ParseRow(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	rows, full, err := s.readRows(ctx, id, listing.RowStatuses(statuses), after, listing.Want(page))
	rows, next := listing.Cut(rows, page, listing.RowCursor)
	if full && next == "" {
		next = listing.RowCursor(rows[len(rows)-1])
	}
	return rows, next, err
}
