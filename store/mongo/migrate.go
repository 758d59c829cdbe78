package mongo

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A migration may be cut short, and may run in several processes at once, so it must be safe to repeat.
type migration func(context.Context, *Store) error

// Migration N takes a store from format N-1 to format N. One that has been released never changes.
var migrations = []migration{createIndexes, indexTrajectories, indexFollowUps, indexMarks, indexLeases, inTurn(indexCacheWrites, indexAgents, indexLists)}

// inTurn makes one migration of several.
func inTurn(steps ...migration) migration {
	return func(ctx context.Context, s *Store) error {
		return each(steps, func(step migration) error { return step(ctx, s) })
	}
}

// readFormat returns 0 for a database that holds no store.
func (s *Store) readFormat(ctx context.Context) (int, error) {
	var found struct {
		Format int `bson:"format"`
	}
	err := s.format.FindOne(ctx, bson.M{"_id": "format"}).Decode(&found)
	if errors.Is(err, driver.ErrNoDocuments) {
		return 0, nil
	}
	return found.Format, err
}

func (s *Store) migrate(ctx context.Context, format int, migrations []migration) error {
	if format > len(migrations) {
		return fmt.Errorf("it has format %d, and this dormouse knows formats up to %d: upgrade dormouse", format, len(migrations))
	}
	for ; format < len(migrations); format++ {
		err := migrations[format](ctx, s)
		if err == nil {
			_, err = s.format.UpdateByID(ctx, "format", bson.M{"$max": bson.M{"format": format + 1}}, options.UpdateOne().SetUpsert(true))
		}
		if err != nil {
			return fmt.Errorf("migrate to format %d: %w", format+1, err)
		}
	}
	return nil
}

// anyCase compares statuses. A query uses an index only if both have the same collation.
var anyCase = &options.Collation{Locale: "en", Strength: 2}

func index(name string, settings *options.IndexOptionsBuilder, keys ...string) driver.IndexModel {
	return driver.IndexModel{Keys: order(keys...), Options: settings.SetName("dormouse_" + name)}
}

func createIndexes(ctx context.Context, s *Store) error {
	plain := options.Index
	unique := func() *options.IndexOptionsBuilder { return plain().SetUnique(true) }
	// Other programs' documents may share a name, and must stay free to.
	uniqueWith := func(key string) *options.IndexOptionsBuilder {
		return unique().SetPartialFilterExpression(bson.M{key: bson.M{"$exists": true}})
	}
	named := []driver.IndexModel{index("name", plain(), "name", "_id"), index("unique", uniqueWith("dormouse"), "name")}

	for collection, indexes := range map[*driver.Collection][]driver.IndexModel{
		s.entries: {index("order", plain(), "space", "group", "last"), index("key", plain(), "space", "group", "key")},
		s.parts:   {index("order", plain(), "space", "group", "value", "n")},
		s.blobs: {
			index("unique", unique(), "space", "hash", "n"),
			index("group", plain(), "space", "group"),
			index("list", plain(), "space", "hash", "n", "pieces", "group", "kept"),
		},
		s.templates: named,
		s.chains:    {index("unique", unique(), "name")},
		s.runs:      append(named, index("queue", plain().SetCollation(anyCase), "status", "-priority", "_id")),
		s.rows: {
			index("unique", unique(), "run", "row"),
			index("queue", plain(), "run", "status", "row"),
			index("taker", uniqueWith("taker"), "run", "taker"),
			index("tally", plain(), "run", "row", "status", "input", "output", "cached", "reasoning", "requests", "unreported"),
		},
	} {
		if _, err := collection.Indexes().CreateMany(ctx, indexes); err != nil {
			return err
		}
	}
	return nil
}

func indexTrajectories(ctx context.Context, s *Store) error {
	settings := options.Index().SetName("dormouse_unique").SetUnique(true)
	_, err := s.trajectories.Indexes().CreateOne(ctx, driver.IndexModel{Keys: order("name"), Options: settings})
	return err
}

// indexFollowUps also replaces the index that a tally reads with one that has all of a row's usage.
func indexFollowUps(ctx context.Context, s *Store) error {
	plain := options.Index
	for collection, indexes := range map[*driver.Collection][]driver.IndexModel{
		s.sessions: {index("filing", plain().SetSparse(true), "filing.ids")},
		s.charges:  {index("unique", plain().SetUnique(true), "session", "space", "payer")},
		s.followUps: {
			index("order", plain(), "session", "seq"),
			index("session", plain(), "session", "done", "seq", "kind", "stage", "webhook"),
			index("queue", plain(), "queue", "done", "kind", "created_at", "session", "seq", "stage"),
			index("stage", plain(), "done", "kind", "created_at", "session", "seq", "stage"),
		},
		s.rows: {
			index("totals", plain(), "run", "row", "status", "input", "output", "cached", "reasoning", "requests", "unreported", "estimated", "usd"),
		},
	} {
		if _, err := collection.Indexes().CreateMany(ctx, indexes); err != nil {
			return err
		}
	}
	return dropIndex(ctx, s.rows, "tally")
}

// indexCacheWrites replaces that index again, now that usage has cache writes.
func indexCacheWrites(ctx context.Context, s *Store) error {
	sums := index("sums", options.Index(),
		"run", "row", "status", "input", "output", "cached", "cache_write", "reasoning", "requests", "unreported", "estimated", "usd")
	if _, err := s.rows.Indexes().CreateOne(ctx, sums); err != nil {
		return err
	}
	return dropIndex(ctx, s.rows, "totals")
}

func indexAgents(ctx context.Context, s *Store) error {
	_, err := s.agents.Indexes().CreateOne(ctx, index("unique", options.Index().SetUnique(true), "name"))
	return err
}

func dropIndex(ctx context.Context, collection *driver.Collection, name string) error {
	err := collection.Indexes().DropOne(ctx, "dormouse_"+name)
	if refusal, ok := errors.AsType[driver.ServerError](err); ok && refusal.HasErrorCode(codeIndexNotFound) {
		return nil
	}
	return err
}
