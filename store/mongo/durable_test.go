package mongo

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
)

// A write that is confirmed before the journal has it is lost if the server is killed.
func TestWriteIsNotConfirmedBeforeTheJournalHasIt(t *testing.T) {
	t.Parallel()
	url := testenv.Mongo(t, "--setParameter", "enableTestCommands=1").URL
	s, admin := openAt(t, url), administrator(t, url)
	const pause = "pauseJournalFlusherBeforeFlush"
	var set struct{ Count int }
	require.NoError(t, admin(bson.D{{Key: "configureFailPoint", Value: pause}, {Key: "mode", Value: "alwaysOn"}}).Decode(&set))
	require.NoError(t, admin(bson.D{
		{Key: "waitForFailPoint", Value: pause}, {Key: "timesEntered", Value: set.Count + 1}, {Key: "maxTimeMS", Value: testenv.Timeout.Milliseconds()},
	}).Err())

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := s.UpdateRun(ctx, store.RunKey{ID: "run"}, setResult("paid for"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestWriteToAReplicaSetWaitsForAMajority(t *testing.T) {
	t.Parallel()
	url := testenv.Mongo(t, "--replSet", "one").URL
	admin := administrator(t, url)
	require.NoError(t, admin(bson.D{{Key: "replSetInitiate", Value: bson.D{}}}).Err())
	require.Eventually(t, func() bool {
		var hello struct {
			Primary bool `bson:"isWritablePrimary"`
		}
		return admin(bson.D{{Key: "hello", Value: 1}}).Decode(&hello) == nil && hello.Primary
	}, testenv.Timeout, 10*time.Millisecond)
	var concern atomic.Value // of the latest write
	s := openAt(t, url, options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if e.CommandName == "insert" || e.CommandName == "update" {
			concern.Store(e.Command.Lookup("writeConcern").String())
		}
	}}))

	// A mark that is found is written again, as a failover could yet undo the write that made it.
	ctx, fence := t.Context(), store.Fence{Session: "s", Run: "run"}
	_, err := s.Claim(ctx, fence.Session, fence.Run, store.Profile{})
	require.NoError(t, err)
	for name, write := range map[string]func() (any, error){
		"a run":   func() (any, error) { return s.UpdateRun(ctx, store.RunKey{ID: "run"}, setResult("paid for")) },
		"a mark":  func() (any, error) { return s.BeginExecution(ctx, fence, store.Execution{ID: "cell", Kernel: "k"}) },
		"a lease": func() (any, error) { return nil, s.RenewLease(ctx, store.Lease{Host: "h", Left: time.Second}) },
	} {
		for range 2 {
			concern.Store("{}")
			_, err := write()
			require.NoError(t, err)
			assert.JSONEq(t, `{"w": "majority", "j": true}`, fmt.Sprint(concern.Load()), name)
		}
	}
}

// administrator runs commands on one server, whatever its place in a replica set.
func administrator(t *testing.T, url string) func(bson.D) *driver.SingleResult {
	t.Helper()
	client, err := driver.Connect(options.Client().ApplyURI(url).SetDirect(true))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Disconnect(context.WithoutCancel(t.Context()))) })
	return func(command bson.D) *driver.SingleResult {
		return client.Database("admin").RunCommand(t.Context(), command)
	}
}
