package worker_test

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"testing"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
)

// engine stands for your Temporal in the examples.
var engine *testenv.Engine

func TestMain(m *testing.M) {
	testenv.UsePickler()
	var err error
	engine, err = testenv.StartEngine(testenv.Options{})
	check(err)
	defer engine.Close()
	worker.TemporalAddress = engine.Address
	m.Run()
}

// runChain runs one chain on a worker with the options, as the package's example runs a turn.
func runChain(in api.ChainInput, options ...worker.Option) (result api.Chain) {
	ctx, id := context.Background(), rand.Text()
	temporal, err := client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent})
	check(err)
	defer temporal.Close()
	dir := filepath.Join(engine.DataDir, id)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	check(err)
	defer db.Close()

	config := worker.Config{DataDir: dir, TaskQueue: id, Model: "shout/any"}
	w, err := worker.New(temporal, db, config, append(options, worker.WithProvider("shout", shout{}))...)
	check(err)
	check(w.Start())
	defer w.Stop()

	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: id}, api.WorkflowChain, in)
	check(err)
	check(run.Get(ctx, &result))
	return result
}
