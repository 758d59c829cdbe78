package worker_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

// Run a worker in your own program, with your own review of what its agents say. It needs a Temporal, by default
// on localhost:7233, and a model such as "ollama/qwen3" in DORMOUSE_MODEL.
func Example() {
	ctx := context.Background()
	temporal, err := client.Dial(client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Logger: slog.Default()})
	if err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	dir, err := os.MkdirTemp("", "dormouse") // A real worker keeps its data folder.
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	noSecrets := delivery.ReviewerFunc(func(_ context.Context, m delivery.Message) (delivery.Verdict, error) {
		if strings.Contains(m.Text, "password") {
			return delivery.Verdict{Status: store.SpeechRejected, Reason: "it holds a secret"}, nil
		}
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	config := worker.Config{DataDir: dir, TaskQueue: "support", Model: os.Getenv("DORMOUSE_MODEL")}
	w, err := worker.New(temporal, db, config, worker.WithReviewer(noSecrets))
	if err != nil {
		log.Panic(err)
	}
	if err := w.Start(); err != nil {
		log.Panic(err)
	}
	defer w.Stop()

	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: "bob", TaskQueue: "support"}, api.WorkflowAgentTurn, "Hello")
	if err != nil {
		log.Panic(err)
	}
	var result api.TurnResult
	if err := run.Get(ctx, &result); err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Said)
	// Output: [My first message was rejected: it holds a secret.]
}

// A profile gives one kind of agent its instructions, your functions and your review.
func ExampleWithAgent() {
	type query struct {
		ID int `json:"id" jsonschema:"the order's number"`
	}
	type order struct {
		Item  string `json:"item"`
		Ships string `json:"ships"`
	}
	// In a cell, this is `await tools.shop.order(id=7)`.
	findOrder := tools.Func("shop.order", "Finds an order.", func(_ context.Context, q query) (order, error) {
		fmt.Println("looked up order", q.ID)
		return order{Item: "teapot", Ships: "Monday"}, nil
	})
	noPromises := delivery.ReviewerFunc(func(_ context.Context, m delivery.Message) (delivery.Verdict, error) {
		if strings.Contains(m.Text, "promise") {
			fmt.Println("rejected:", m.Text)
			return delivery.Verdict{Status: store.SpeechRejected, Reason: "make no promises"}, nil
		}
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	support := worker.Agent{
		System: "Answer the customer. Look their order up first.",
		Model:  os.Getenv("DORMOUSE_MODEL"),
		Tools:  []string{"shop"},
		Review: delivery.Policy{Reviewer: noPromises},
		Budget: api.Budget{Tokens: 100_000},
	}

	ctx := context.Background()
	temporal, err := client.Dial(client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Logger: slog.Default()})
	if err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	dir, err := os.MkdirTemp("", "dormouse") // A real worker keeps its data folder.
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()
	config := worker.Config{DataDir: dir, TaskQueue: "shop"}
	w, err := worker.New(temporal, db, config, worker.WithTool(findOrder), worker.WithAgent("support", support))
	if err != nil {
		log.Panic(err)
	}
	if err := w.Start(); err != nil {
		log.Panic(err)
	}
	defer w.Stop()

	in := api.TurnInput{Agent: "support", Prompt: "Where is order 7?"}
	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: "ticket-7", TaskQueue: "shop"}, api.WorkflowAgentTurn, in)
	if err != nil {
		log.Panic(err)
	}
	var result api.TurnResult
	if err := run.Get(ctx, &result); err != nil {
		log.Panic(err)
	}
	fmt.Println("said:", result.Said)
	// Output:
	// looked up order 7
	// rejected: I promise that your teapot ships on Monday.
	// said: [Your teapot should ship on Monday.]
}
