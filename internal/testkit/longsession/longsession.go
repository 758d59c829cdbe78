// Package longsession writes a long transcript straight into a store, for tests and measurements of what reads one.
// Running that many steps would take minutes.
package longsession

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// stepsPerCommit keeps a commit small enough for any store.
const stepsPerCommit = 250

// Write makes a completed session. Its step N has a note, a cell of four lines, and three lines of output, the last of
// which is "shelf N is counted". Every tenth step says "Counted N shelves."
func Write(ctx context.Context, db store.Store, name string, steps int) error {
	row, err := db.Create(ctx, name, rand.Text(), store.Profile{Model: "openai/instant"})
	if err != nil {
		return fmt.Errorf("make session %q: %w", name, err)
	}
	fence := store.Fence{Session: name, Run: row.Owner}
	events := []store.Event{event(rand.Text(), store.UserMessage{Text: "Count the stock.", Source: store.SourcePrompt})}
	for n := 1; n <= steps; n++ {
		events = append(events, step(n)...)
		if n%stepsPerCommit != 0 && n != steps {
			continue
		}
		state := &api.State{Status: api.StatusCompleted, Step: n}
		if _, err := db.Append(ctx, store.Commit{Fence: fence, Events: events, State: state}); err != nil {
			return fmt.Errorf("write up to step %d of session %q: %w", n, name, err)
		}
		fence.Head += int64(len(events))
		events = nil
	}
	return nil
}

func step(n int) []store.Event {
	response, execution, call := rand.Text(), rand.Text(), fmt.Sprint("call_", n)
	code := fmt.Sprintf(`shelf = stock.shelves[%d]\nfor item in sorted(shelf, key=len):\n    print(f'{item.name}: {item.count}')\nshelf.mark('counted')`, n)
	events := []store.Event{
		event(response, store.ModelResponse{
			Step: n, Content: "On to the next shelf.",
			ToolCalls: []store.ToolCall{{ID: call, Name: "python", Arguments: `{"code": "` + code + `"}`}},
		}),
		event(rand.Text(), store.RequestUsage{
			Step: n, ResponseEventID: response, UsageReported: true, Usage: &api.Tokens{InputTokens: 4000, OutputTokens: 60},
		}),
		event(rand.Text(), store.ToolResult{
			CallID: call, ResponseEventID: response, ExecutionID: execution, Status: store.ResultCompleted,
			Content: fmt.Sprintf("[2027-01-01T09:00:00Z · ran 3ms]\nteapot: 12\nkettle: 7\nshelf %d is counted", n),
		}),
	}
	if n%10 == 0 {
		said := store.Speech{Text: fmt.Sprintf("Counted %d shelves.", n), Status: store.SpeechConfirmed, ExecutionID: execution}
		events = append(events, event(rand.Text(), said))
	}
	return events
}

func event(id string, body store.Body) store.Event {
	return store.Event{ID: id, At: time.Now(), Body: body}
}
