package starter_test

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"testing"

	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store/sqlite"
)

// All tests and examples share one engine, and its clients.
var (
	engine         *testenv.Engine
	temporalClient client.Client
	shared         *starter.Client
)

func TestMain(m *testing.M) {
	model := "scripted/" + must(filepath.Abs("testdata/replies.yaml"))
	engine = must(testenv.StartEngine(testenv.Options{Env: []string{"DORMOUSE_MODEL=" + model}}))
	defer func() { check(engine.Close()) }()

	options := client.Options{HostPort: engine.Address, Logger: testenv.Silent}
	options.ConnectionOptions.DialOptions = []grpc.DialOption{starter.DialOption()}
	temporalClient = must(client.Dial(options))
	defer temporalClient.Close()
	path := filepath.Join(engine.DataDir, "store.db")
	db := must(sqlite.Open(context.Background(), path))
	defer func() { check(db.Close()) }()
	shared = starter.New(temporalClient, db, starter.Options{})

	// The examples read these, as a user's program would.
	check(os.Setenv("TEMPORAL_ADDRESS", engine.Address))
	check(os.Setenv("DORMOUSE_STORE", path))
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
