package sessions

import (
	"context"
	"iter"
	"slices"

	"github.com/dormouse/dormouse/store"
)

// backwardPage is how many events [Backward] reads at once.
const backwardPage = 200

// Backward yields a session's events whose Seq is below before, the newest first. It costs only what is read.
func Backward(ctx context.Context, from store.Transcripts, session string, before int64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for next := before - 1; next > 0; {
			after := max(0, next-backwardPage)
			events, err := from.Events(ctx, session, after, int(next-after))
			if err != nil {
				yield(store.Event{}, err)
				return
			}
			// Where the oldest events have been pruned, a store may fill the page with later ones.
			events = slices.DeleteFunc(events, func(event store.Event) bool { return event.Seq > next })
			if len(events) == 0 {
				return
			}
			for _, event := range slices.Backward(events) {
				if !yield(event, nil) {
					return
				}
			}
			next = after
		}
	}
}

// lastSteps returns, in order, the events of a transcript's last steps. A step is a response of the model, with the
// messages that it answers and all that has followed from it.
func lastSteps(backward iter.Seq2[store.Event, error], steps int) ([]store.Event, error) {
	var events []store.Event
	kept := 0 // how many of them it takes to reach the start of the earliest step so far
	for event, err := range backward {
		if err != nil {
			return nil, err
		}
		_, isMessage := event.Body.(store.UserMessage)
		_, isResponse := event.Body.(store.ModelResponse)
		_, isResult := event.Body.(store.ToolResult)
		if steps == 0 && (isResponse || isResult) {
			events = events[:kept]
			break
		}
		events = append(events, event)
		if isResponse {
			steps--
		}
		if isResponse || isMessage {
			kept = len(events)
		}
	}
	slices.Reverse(events)
	return events, nil
}
