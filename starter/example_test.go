package starter_test

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// Start an agent, follow it, and wake it when it sleeps.
func Example() {
	ctx := context.Background()
	engine := serve() // In place of `dormouse serve`.

	temporal := must(client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent}))
	defer temporal.Close()
	db := must(sqlite.Open(ctx, filepath.Join(engine.DataDir, "store.db")))
	defer db.Close()
	agents := starter.New(temporal, db, starter.Options{})

	turn := must(agents.Start(ctx, "alice", api.TurnInput{
		Prompt: "Deploy when the build is green.",
		Model:  "scripted/" + must(filepath.Abs("testdata/build.yaml")),
	}))
	result := must(turn.Follow(ctx, func(update starter.Update) {
		if update.Event == nil {
			return
		}
		switch event := update.Event.Body.(type) {
		case store.Speech:
			fmt.Println("alice:", event.Text)
		case store.ToolResult:
			if event.Wait != nil {
				must(agents.Wake(ctx, "alice", api.Wake{Text: "the build is green"}))
			}
		}
	}))
	fmt.Println(result.Status, "after", result.Steps, "steps")
	// Output:
	// alice: I'll wait for the build.
	// alice: Deploying now.
	// completed after 3 steps
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
