package starter_test

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
)

// Run a chain of two tasks, and follow it.
func ExampleClient_StartChain() {
	ctx, chains := context.Background(), connect()

	run := must(chains.StartChain(ctx, "notes", api.ChainInput{
		Chain: &api.Chain{Name: "brief", Tasks: []api.Task{
			{Template: &api.Template{Name: "condense", UserPromptDefault: "Condense: {text}"}},
			{Template: &api.Template{Name: "title", UserPromptDefault: "Give a title to: {PreviousTask_Result}"}},
		}},
		Vars:  api.Vars{"text": "Dormice sleep from October to May."},
		Model: "scripted/" + must(filepath.Abs("testdata/chains.yaml")),
	}))
	result := must(run.Follow(ctx, func(end starter.TaskEnd) {
		fmt.Printf("%s: %s\n", end.Task.Name(), end.Task.Result)
	}))
	fmt.Println(result.Status)
	// Output:
	// condense: They sleep a lot.
	// title: The Long Nap
	// completed
}

// Run a chain once for each of some rows. A row that fails costs no other.
func ExampleClient_StartBatch() {
	ctx, chains := context.Background(), connect()

	var in api.BatchInput
	in.Chain = &api.Chain{Name: "rate", Tasks: []api.Task{
		{Template: &api.Template{Name: "rate", UserPromptDefault: "Good or bad? {review}"}},
	}}
	in.Model = "scripted/" + must(filepath.Abs("testdata/chains.yaml"))
	reviews := func(yield func(starter.Row, error) bool) {
		for _, vars := range []api.Vars{{"review": "I loved it."}, {"stars": "3"}, {"review": "It broke."}} {
			if !yield(starter.Row{Vars: vars}, nil) {
				return
			}
		}
	}

	batch := must(chains.StartBatch(ctx, "reviews", in, reviews))
	result, err := batch.Result(ctx)
	fmt.Println(result.Completed, "completed;", err)
	for row, err := range chains.Rows(ctx, batch.ID(), 0) {
		outcome := must(row, err).Chain
		fmt.Println(row.Row, cmp.Or(string(outcome.Output), string(outcome.Status)))
	}
	// Output:
	// 2 completed; 1 of 3 rows did not complete
	// 1 "good"
	// 2 failed
	// 3 "bad"
}
