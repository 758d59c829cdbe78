package worker_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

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
		Model:  "scripted/testdata/order.yaml",
		Tools:  []string{"shop"},
		Review: delivery.Policy{Reviewer: noPromises},
		Budget: api.Budget{Tokens: 100_000},
	}

	ctx, dir := context.Background(), filepath.Join(engine.DataDir, "shop")
	temporal, err := client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent}) // Your Temporal.
	check(err)
	defer temporal.Close()
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	check(err)
	defer db.Close()
	config := worker.Config{DataDir: dir, TaskQueue: "shop"}
	w, err := worker.New(temporal, db, config, worker.WithTool(findOrder), worker.WithAgent("support", support))
	check(err)
	check(w.Start())
	defer w.Stop()

	in := api.TurnInput{Agent: "support", Prompt: "Where is order 7?"}
	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: "ticket-7", TaskQueue: "shop"}, api.WorkflowAgentTurn, in)
	check(err)
	var result api.TurnResult
	check(run.Get(ctx, &result))
	fmt.Println("said:", result.Said)
	// Output:
	// looked up order 7
	// rejected: I promise that your teapot ships on Monday.
	// said: [Your teapot should ship on Monday.]
}
