// Package activities adapts dormouse's work to Temporal: it heartbeats, tells a cancellation from a
// shutdown, and sorts errors by whether a retry can help. What the work means is in the packages that it
// calls. Package worker registers it, and programs have no need to import it.
//
// A method's name is its activity's name in histories, so it never changes.
package activities

import "context"

// local does the work of a local activity.
func local[In, Result any](ctx context.Context, work func(context.Context, In) (Result, error), in In) (Result, error) {
	result, err := work(ctx, in)
	return result, failure(ctx, err)
}

// long does work that may take a while. It heartbeats, so that the workflow can cancel it.
func long[In, Result any](ctx context.Context, work func(context.Context, In) (Result, error), in In) (Result, error) {
	beating.Add(1)
	defer beating.Add(-1)
	ctx, stop := heartbeat(ctx, nextBeat)
	defer stop()
	return local(ctx, work, in)
}
