package toolbox

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/internal/job"
)

// failureLasts spares each step of each session from waiting for a server that is down.
const failureLasts = time.Minute

// A listing is the functions of an MCP server. It is made once, so that the system prompt stays the
// same for as long as the worker runs.
type listing struct {
	fetch func(context.Context) ([]*function, error)

	turn      chan struct{} // a lock for the rest, which a caller can stop waiting for
	listed    bool
	functions []*function
	failure   error
	failedAt  time.Time
}

func newListing(fetch func(context.Context) ([]*function, error)) *listing {
	return &listing{fetch: fetch, turn: make(chan struct{}, 1)}
}

func (l *listing) get(ctx context.Context) ([]*function, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !l.listed && time.Since(l.failedAt) >= failureLasts {
		functions, err := l.fetch(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, ctx.Err() // It says nothing about the server.
		}
		l.listed, l.functions, l.failure, l.failedAt = err == nil, functions, err, time.Now()
	}
	if !l.listed {
		return nil, &job.DependencyError{Cause: l.failure}
	}
	return l.functions, nil
}
