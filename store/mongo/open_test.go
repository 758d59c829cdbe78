package mongo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestOpeningAnUpToDateStoreOnlyReads(t *testing.T) {
	t.Parallel()
	var commands []string
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		commands = append(commands, e.CommandName)
	}}
	openAt(t, emptyStore(t), options.Client().SetMonitor(monitor))
	assert.Equal(t, []string{"hello", "find"}, commands)
}

func TestAStoreMigratesForwardAndNeverBack(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	var ran []int
	step := func(n int, err error) migration {
		return func(context.Context, *Store) error {
			ran = append(ran, n)
			return err
		}
	}
	try := func(migrations ...migration) error {
		s, err := open(t.Context(), url, migrations)
		if err == nil {
			err = s.Close()
		}
		return err
	}
	assert.ErrorContains(t, try(step(1, nil), step(2, errors.New("cut short"))), "migrate to format 2: cut short")
	require.NoError(t, try(step(1, nil), step(2, nil)))
	assert.Equal(t, []int{1, 2, 2}, ran)
	assert.ErrorContains(t, try(step(1, nil)), "it has format 2, and this dormouse knows formats up to 1: upgrade dormouse")
}

func TestTheDatabaseIsTheURLsOrDev(t *testing.T) {
	t.Parallel()
	newDatabase(t)
	for path, want := range map[string]string{"": "dev", "/?appName=x": "dev", "/mine": "mine"} {
		s, err := open(t.Context(), server.URL+path, nil)
		require.NoError(t, err)
		assert.Equal(t, want, s.runs.Database().Name())
		assert.NoError(t, s.Close())
	}
}

func TestAFailureToOpenEndsWithTheFixAndHoldsNoPassword(t *testing.T) {
	t.Parallel()
	host := strings.TrimPrefix(newDatabase(t), "mongodb://")
	nobody := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	for url, want := range map[string]string{
		"me:s3cret@" + host: "authentication failed: check the URL's user and password",
		"me:s3cret@" + nobody + "/?serverSelectionTimeoutMS=300": "connection refused: check that MongoDB runs",
		"me:s3cret%zz@" + host:                                    "percent-encoded",
		"me:s3/cret@" + host:                                      "percent-encoded",
		"me:s3@cret@" + host:                                      "percent-encoded",
		host + "?authMechanismProperties=s3cret":                  "percent-encoded",
		host + "?tlsCertificateKeyFilePassword=s3@cret&tls=maybe": "percent-encoded",
	} {
		_, err := Open(t.Context(), "mongodb://"+url)
		require.ErrorContains(t, err, want, url)
		assert.NotRegexp(t, "s3|cret|zz", err.Error())
	}
}

func TestRedactKeepsOnlyThePlace(t *testing.T) {
	for url, want := range map[string]string{
		"mongodb://a:1,b:2/":                       "mongodb://a:1,b:2",
		"mongodb+srv://me:p%40ss@host/db?tls=true": "mongodb+srv://host/db",
		"mongodb://me:p@s/s@host":                  "mongodb://host",
		"mongodb://host/?password=p@ss":            "mongodb://…",
		"me:pass@host":                             "…",
	} {
		assert.Equal(t, want, Redact(url))
	}
}

func TestPollingTheQueueAndTallyingReadFewDocuments(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	var documents []bson.M
	for i := range 200 {
		documents = append(documents, bson.M{"name": fmt.Sprint(i), "priority": i, "status": []string{"pending", "completed"}[i%2]})
	}
	require.NoError(t, errOf(s.runs.InsertMany(ctx, documents)))
	require.NoError(t, s.AddRows(ctx, rowsOf("job", 200)))

	_, documentsRead := examined(t, s, func() {
		assert.Equal(t, []string{"198"}, listed(t, s, "pending", 1))
		require.NoError(t, errors.Join(errOf(s.Tally(ctx, "job")), errOf(s.TakeRow(ctx, "job", "me"))))
	})
	assert.Positive(t, documentsRead)
	assert.Less(t, documentsRead, 10)
}
