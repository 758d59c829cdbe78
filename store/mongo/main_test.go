package mongo

import (
	"context"
	"crypto/rand"
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/storetest"
)

var (
	server      *testenv.Mongod
	startServer = sync.OnceValue(func() (err error) {
		server, err = testenv.StartMongo()
		return err
	})
	// spare holds the URLs of stores that tests have finished with. To empty one is far quicker than
	// to make its indexes.
	spare = make(chan string, 64)
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "5") // Each step of a sequence is dozens of round trips.
	code := m.Run()
	if server != nil && server.Close() != nil {
		code = 1
	}
	os.Exit(code)
}

// newDatabase returns the URL of a database that holds nothing.
func newDatabase(t *testing.T) string {
	t.Helper()
	testenv.Program(t, "mongod")
	require.NoError(t, startServer())
	return server.URL + "/" + rand.Text()
}

// emptyStore returns the URL of a store that holds nothing.
func emptyStore(t *testing.T) (url string) {
	t.Helper()
	select {
	case url = <-spare:
	default:
		url = newDatabase(t)
	}
	s := openAt(t, url)
	t.Cleanup(func() {
		empty(t, s)
		spare <- url
	})
	return url
}

func (s *Store) collections() []*driver.Collection {
	return []*driver.Collection{s.sessions, s.entries, s.blobs, s.parts, s.templates, s.chains, s.runs, s.rows, s.trajectories, s.followUps, s.charges}
}

// hasty does not wait for the disk.
func hasty(collection *driver.Collection) *driver.Collection {
	return collection.Clone(options.Collection().SetWriteConcern(writeconcern.W1()))
}

func empty(t *testing.T, s *Store) {
	t.Helper()
	for _, collection := range s.collections() {
		_, err := hasty(collection).DeleteMany(context.WithoutCancel(t.Context()), bson.M{})
		require.NoError(t, err)
	}
}

func openAt(t *testing.T, url string, more ...*options.ClientOptions) *Store {
	t.Helper()
	s, err := open(t.Context(), url, migrations, more...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func newStore(t *testing.T) *Store {
	t.Helper()
	return openAt(t, emptyStore(t))
}

func count(t *testing.T, in *driver.Collection) int {
	t.Helper()
	n, err := in.CountDocuments(t.Context(), bson.M{})
	require.NoError(t, err)
	return int(n)
}

// Writers do not queue here, so that they race as those of several processes do.
func TestStore(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Store { return unqueued(newStore(t)) })
}

func unqueued(s *Store) *Store {
	for i := range s.locks.stripes {
		s.locks.stripes[i] = make(chan struct{}, 1000)
	}
	return s
}
