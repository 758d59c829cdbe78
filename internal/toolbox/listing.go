package toolbox

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/internal/job"
)

// A failure stands for failureLasts times as long as it took to come. That spares each step of each
// session from waiting for a server that hangs, and lets one that was only restarting be asked again soon.
const (
	failureLasts   = 20
	longestFailure = 10 * time.Minute
)

// A listing is the functions of an MCP server. It is made once, so that the system prompt stays the
// same for as long as the worker runs.
type listing struct {
	fetch func(context.Context) ([]*function, error)

	turn      chan struct{} // a lock for the rest, which a caller can stop waiting for
	listed    bool
	functions []*function
	failure   error
	retryAt   time.Time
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
	if !l.listed && time.Now().After(l.retryAt) {
		began := time.Now()
		functions, err := l.fetch(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, ctx.Err() // It says nothing about the server.
		}
		l.listed, l.functions, l.failure, l.retryAt = err == nil, functions, err, began.Add(min(max(time.Second, failureLasts*time.Since(began)), longestFailure))
	}
	if !l.listed {
		return nil, &job.DependencyError{Cause: l.failure}
	}
	return l.functions, nil
}
