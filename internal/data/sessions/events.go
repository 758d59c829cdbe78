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
