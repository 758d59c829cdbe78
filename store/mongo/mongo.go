// Package mongo keeps dormouse's store in MongoDB 5.0 or later, which many machines may share. The
// meaning of each method is in package store.
//
// It uses no transaction, so a standalone server will do. Every change takes effect in one document,
// by compare and swap. What is too large for that document is written before it, where no reader
// looks yet, and what the change leaves unused is deleted after it.
//
// Templates and runs are kept where the Python package llm-unified-orchestrator keeps its own, and in
// their shape, so that each program reads what the other wrote.
package mongo

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/dormouse/dormouse/store"
)

const (
	// defaultDatabase is llm-unified-orchestrator's.
	defaultDatabase = "dev"
	// connectTimeout is how long Open waits for the server's first answer.
	connectTimeout = 5 * time.Second
)

// Store is a [store.Store] in a MongoDB database.
type Store struct {
	name   string // the URL, with no secret
	client *driver.Client
	locks  *locks

	format    *driver.Collection // the format's number, and the store's identity
	sessions  *driver.Collection // a document for each session, with its newest entries
	entries   *driver.Collection // older events, inbox messages, streamed tokens and calls
	blobs     *driver.Collection // pictures, files, pickles and large inputs
	parts     *driver.Collection // the pieces of values that are too long for their document
	followUps *driver.Collection // holds, children and deliveries
	charges   *driver.Collection // what each of a session's descendants has used
	leases    *driver.Collection // one for each host and task queue

	templates, chains, agents, runs, rows, trajectories *driver.Collection
	// drafts is sessions, for writes that need not survive a power cut.
	drafts *driver.Collection
}

var _ store.Store = (*Store)(nil)

// Open opens the store in the database that a mongodb:// or mongodb+srv:// URL names, by default
// "dev". It sets up a new store, brings an older format up to date, and refuses a newer one. It gives
// up on a server that has not answered in 5 seconds. No error holds the URL's password.
//
// Opening a store that is up to date writes nothing. The URL's read preference, read concern and write
// concern are ignored: the store reads from the primary, and writes to its journal and, in a
// replica set, to those of a majority.
func Open(ctx context.Context, url string) (*Store, error) {
	return open(ctx, url, migrations)
}

func open(ctx context.Context, url string, migrations []migration, more ...*options.ClientOptions) (*Store, error) {
	reach, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	s := &Store{name: Redact(url), locks: newLocks()}
	database, err := s.connect(reach, url, more)
	if err != nil {
		return nil, s.explain(err)
	}
	var format int
	err = s.use(reach, database)
	if err == nil {
		format, err = s.readFormat(reach)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = unreachableError{err}
	}
	if err == nil {
		err = s.migrate(ctx, format, migrations)
	}
	if err != nil {
		_ = s.client.Disconnect(reach) // The first failure is the one to tell.
		return nil, s.explain(err)
	}
	return s, nil
}

func (s *Store) connect(ctx context.Context, url string, more []*options.ClientOptions) (database string, _ error) {
	database, settings, err := parse(ctx, url)
	if err != nil {
		return "", err
	}
	// A local read can see a write that a failover then undoes. So whatever allows an effect, such as a mark in
	// the ledger, is a durable swap even if it changes nothing, which confirms what was read before it.
	settings.SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local())
	s.client, err = driver.Connect(append(more, settings)...)
	if err != nil {
		return "", badURL(url, err)
	}
	return cmp.Or(database, defaultDatabase), nil
}

// durable returns the write concern under which this server loses no write that it has confirmed. Asked
// for a majority, a standalone server leaves the wait for its journal to replication, and so never waits.
func durable(ctx context.Context, db *driver.Database) (*writeconcern.WriteConcern, error) {
	var hello struct {
		ReplicaSet string `bson:"setName"`
		Router     string `bson:"msg"`
	}
	if err := db.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello); err != nil {
		return nil, err
	}
	if hello.ReplicaSet == "" && hello.Router == "" {
		return &writeconcern.WriteConcern{W: 1, Journal: new(true)}, nil
	}
	return &writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: new(true)}, nil
}

// use finds the store's collections in a database.
func (s *Store) use(ctx context.Context, database string) error {
	concern, err := durable(ctx, s.client.Database(database))
	if err != nil {
		return err
	}
	db := s.client.Database(database, options.Database().SetWriteConcern(concern))
	s.format, s.parts = db.Collection("dormouse_format"), db.Collection("dormouse_parts")
	s.sessions, s.entries, s.blobs = db.Collection("dormouse_sessions"), db.Collection("dormouse_entries"), db.Collection("dormouse_blobs")
	s.followUps, s.charges = db.Collection("dormouse_errands"), db.Collection("dormouse_charges")
	s.templates, s.runs = db.Collection("llm_templates"), db.Collection("llm_workflows")
	s.chains, s.rows = db.Collection("dormouse_chains"), db.Collection("dormouse_rows")
	s.agents = db.Collection("dormouse_agents")
	s.leases = db.Collection("dormouse_leases")
	s.trajectories = db.Collection("dormouse_trajectories")
	s.drafts = s.sessions.Clone(options.Collection().SetWriteConcern(writeconcern.W1()))
	return nil
}

// parse does not wait beyond ctx for the driver, which looks an SRV record up with no deadline.
func parse(ctx context.Context, url string) (database string, _ *options.ClientOptions, _ error) {
	settings := options.Client().SetAppName("dormouse")
	done := make(chan error, 1)
	var parsed *connstring.ConnString
	go func() {
		var err error
		parsed, err = connstring.ParseAndValidate(url)
		if err == nil {
			err = settings.ApplyURI(url).Validate()
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", nil, unreachableError{ctx.Err()}
	case err := <-done:
		if lookup, ok := errors.AsType[*net.DNSError](err); ok {
			return "", nil, unreachableError{errors.New("look up its host: " + lookup.Err)}
		} else if err != nil {
			return "", nil, badURL(url, err)
		}
		return parsed.Database, settings, nil
	}
}

// Close lets go of the server. Later calls fail.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	if err := s.client.Disconnect(ctx); !errors.Is(err, driver.ErrClientDisconnected) {
		return s.explain(err)
	}
	return nil
}
