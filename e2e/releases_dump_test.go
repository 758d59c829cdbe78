package e2e_test

import (
	"context"
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// dumpFile holds a dump as canonical Extended JSON, which keeps each value's type. No code of dormouse
// reads or writes it, so a fixture stays what its release stored.
const dumpFile = "mongo.json"

type dump struct {
	Collections []dumpedCollection `bson:"collections"`
}

type dumpedCollection struct {
	Name      string   `bson:"name"`
	Options   bson.D   `bson:"options"`
	Indexes   []bson.D `bson:"indexes"`
	Documents []bson.D `bson:"documents"`
}

func mongoDatabase(t *testing.T, url string) *mongo.Database {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Disconnect(context.WithoutCancel(t.Context()))) })
	return client.Database(path.Base(url))
}

func dumpMongo(t *testing.T, url, file string) {
	t.Helper()
	ctx, db := t.Context(), mongoDatabase(t, url)
	var all dump
	found, err := db.ListCollections(ctx, bson.D{})
	require.NoError(t, err)
	require.NoError(t, found.All(ctx, &all.Collections))
	for i := range all.Collections {
		c := &all.Collections[i]
		found, err = db.Collection(c.Name).Indexes().List(ctx)
		require.NoError(t, err)
		require.NoError(t, found.All(ctx, &c.Indexes))
		found, err = db.Collection(c.Name).Find(ctx, bson.D{})
		require.NoError(t, err)
		require.NoError(t, found.All(ctx, &c.Documents))
	}
	text, err := bson.MarshalExtJSONIndent(all, true, false, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, text, 0o600))
}

func restoreMongo(t *testing.T, url, file string) {
	t.Helper()
	ctx, db := t.Context(), mongoDatabase(t, url)
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var all dump
	require.NoError(t, bson.UnmarshalExtJSON(text, true, &all))
	for _, c := range all.Collections {
		require.NoError(t, db.RunCommand(ctx, append(bson.D{{Key: "create", Value: c.Name}}, c.Options...)).Err())
		require.NoError(t, db.RunCommand(ctx, bson.D{{Key: "createIndexes", Value: c.Name}, {Key: "indexes", Value: c.Indexes}}).Err())
		if len(c.Documents) > 0 {
			_, err := db.Collection(c.Name).InsertMany(ctx, c.Documents)
			require.NoError(t, err)
		}
	}
}
