package worker_test

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
)

// Run a worker in your own program, with your own review of what its agents say.
func Example() {
	ctx := context.Background()
	temporal, err := client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent}) // Your Temporal.
	check(err)
	defer temporal.Close()
	db, err := sqlite.Open(ctx, filepath.Join(engine.DataDir, "store.db"))
	check(err)
	defer db.Close()

	noSecrets := delivery.ReviewerFunc(func(_ context.Context, m delivery.Message) (delivery.Verdict, error) {
		if strings.Contains(m.Text, "password") {
			return delivery.Verdict{Status: store.SpeechRejected, Reason: "it holds a secret"}, nil
		}
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	config := worker.Config{DataDir: engine.DataDir, TaskQueue: "support", Model: "scripted/testdata/leak.yaml"}
	w, err := worker.New(temporal, db, config, worker.WithReviewer(noSecrets))
	check(err)
	check(w.Start())
	defer w.Stop()

	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: "bob", TaskQueue: "support"}, api.WorkflowAgentTurn, "Hello")
	check(err)
	var result api.TurnResult
	check(run.Get(ctx, &result))
	fmt.Println(result.Said)
	// Output: [My first message was rejected: it holds a secret.]
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
