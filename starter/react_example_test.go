package starter_test

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/dormouse/dormouse/api"
)

// Run a ReAct loop, and follow its steps.
func ExampleClient_StartReAct() {
	ctx, loops := context.Background(), connect()

	run := must(loops.StartReAct(ctx, "dose", api.ReActInput{
		Query: "What is the dose for 70 kg, at 7.5 mg/kg?",
		Model: "scripted/" + must(filepath.Abs("testdata/react.yaml")),
	}))
	result := must(run.Follow(ctx, func(step api.ReActStep) {
		fmt.Println(step.ActionLine, "gave", step.Observation)
	}))
	fmt.Println(result.FinalAnswer)
	// Output:
	// Action: calculator("70 * 7.5") gave 525
	// 525 mg
}
