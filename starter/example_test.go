package starter_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// Start an agent, follow it, and wake it when it sleeps. It needs `dormouse serve` to be running with a model, and
// the path of its store in DORMOUSE_STORE. By default that is ~/.local/share/dormouse/store.db.
func Example() {
	ctx := context.Background()
	temporal, err := client.Dial(client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Logger: slog.Default()})
	if err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	db, err := sqlite.Open(ctx, os.Getenv("DORMOUSE_STORE"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()
	agents := starter.New(temporal, db, starter.Options{})

	turn, err := agents.Start(ctx, "alice", api.TurnInput{Prompt: "Deploy when the build is green."})
	if err != nil {
		log.Panic(err)
	}
	result, err := turn.Follow(ctx, func(update starter.Update) {
		if update.Event == nil {
			return
		}
		switch event := update.Event.Body.(type) {
		case store.Speech:
			fmt.Println("alice:", event.Text)
		case store.ToolResult:
			if event.Wait != nil {
				if _, err := agents.Wake(ctx, "alice", api.Wake{Text: "the build is green"}); err != nil {
					log.Panic(err)
				}
			}
		}
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Status, "after", result.Steps, "steps")
	// Output:
	// alice: I'll wait for the build.
	// alice: Deploying now.
	// completed after 3 steps
}

// Run a chain of two tasks, and follow it.
func ExampleClient_StartChain() {
	ctx := context.Background()
	chains, disconnect := newClient(ctx)
	defer disconnect()

	run, err := chains.StartChain(ctx, "notes", api.ChainInput{
		Chain: &api.Chain{Name: "brief", Tasks: []api.Task{
			{Template: &api.Template{Name: "condense", UserPromptDefault: "Condense: {text}"}},
			{Template: &api.Template{Name: "title", UserPromptDefault: "Give a title to: {PreviousTask_Result}"}},
		}},
		Vars: api.Vars{"text": "Dormice sleep from October to May."},
	})
	if err != nil {
		log.Panic(err)
	}
	result, err := run.Follow(ctx, func(end starter.TaskEnd) {
		fmt.Printf("%s: %s\n", end.Task.Name(), end.Task.Result)
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Status)
	// Output:
	// condense: They sleep a lot.
	// title: The Long Nap
	// completed
}

// Run a chain once for each of some rows. A row that fails costs no other.
func ExampleClient_StartBatch() {
	ctx := context.Background()
	chains, disconnect := newClient(ctx)
	defer disconnect()

	var in api.BatchInput
	in.Chain = &api.Chain{Name: "rate", Tasks: []api.Task{
		{Template: &api.Template{Name: "rate", UserPromptDefault: "Good or bad? {review}"}},
	}}
	reviews := func(yield func(starter.Row, error) bool) {
		for _, vars := range []api.Vars{{"review": "I loved it."}, {"stars": "3"}, {"review": "It broke."}} {
			if !yield(starter.Row{Vars: vars}, nil) {
				return
			}
		}
	}

	batch, err := chains.StartBatch(ctx, "reviews", in, reviews)
	if err != nil {
		log.Panic(err)
	}
	result, err := batch.Result(ctx)
	fmt.Println(result.Completed, "completed;", err)
	for row, err := range chains.Rows(ctx, batch.ID(), 0) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(row.Row, cmp.Or(string(row.Chain.Output), string(row.Chain.Status)))
	}
	// Output:
	// 2 completed; 1 of 3 rows did not complete
	// 1 "good"
	// 2 failed
	// 3 "bad"
}

// Run a ReAct loop, and follow its steps.
func ExampleClient_StartReAct() {
	ctx := context.Background()
	loops, disconnect := newClient(ctx)
	defer disconnect()

	run, err := loops.StartReAct(ctx, "dose", api.ReActInput{Query: "What is the dose for 70 kg, at 7.5 mg/kg?"})
	if err != nil {
		log.Panic(err)
	}
	result, err := run.Follow(ctx, func(step api.ReActStep) {
		fmt.Println(step.ActionLine, "gave", step.Observation)
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.FinalAnswer)
	// Output:
	// Action: calculator("70 * 7.5") gave 525
	// 525 mg
}

// newClient connects to `dormouse serve`: to the Temporal at TEMPORAL_ADDRESS or else localhost:7233, and to the
// store at the path in DORMOUSE_STORE.
func newClient(ctx context.Context) (_ *starter.Client, disconnect func()) {
	temporal, err := client.Dial(client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Logger: slog.Default()})
	if err != nil {
		log.Panic(err)
	}
	db, err := sqlite.Open(ctx, os.Getenv("DORMOUSE_STORE"))
	if err != nil {
		log.Panic(err)
	}
	return starter.New(temporal, db, starter.Options{}), func() {
		temporal.Close()
		_ = db.Close()
	}
}
