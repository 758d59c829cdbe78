package job

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dormouse/dormouse/tools/mcp"
)

// parkedFor outlasts the longest pause between two attempts, unless a provider asks for more.
const parkedFor = 3 * time.Minute

// Toolsets connects jobs to MCP servers. A server may keep state in a connection, so a job can park
// its own from one activity or attempt to the next.
type Toolsets struct {
	Servers map[string]mcp.Server

	mu     sync.Mutex
	parked map[any]*Toolset
	// discarding is read-locked for each toolset that is being closed in the background.
	discarding sync.RWMutex
}

// Toolset is one job's connection to its servers.
type Toolset struct {
	*mcp.Toolset
	// renewed means that earlier calls went over another connection, and the model has not been told.
	renewed bool
	// expiry closes a parked toolset, unless it is stopped first.
	expiry *time.Timer
}

// Annotate adds to a call's result what the model must know of the connection.
func (t *Toolset) Annotate(result string) string {
	if !t.renewed {
		return result
	}
	t.renewed = false
	return result + "\nNote: the connection to the tools was lost before this call, and made anew. What they kept from earlier calls may be gone."
}

// Take returns the toolset that is parked under key, or else connects. Used says whether the job
// has called a tool before. The error is an [*InputError] or a [*DependencyError].
func (t *Toolsets) Take(ctx context.Context, key any, names []string, used bool) (*Toolset, error) {
	if found := t.Unpark(key); found != nil {
		return found, nil
	}
	tools, err := mcp.Open(ctx, t.Servers, names)
	switch {
	case errors.Is(err, mcp.ErrInvalid):
		return nil, &InputError{Key: "mcp_tools", Problem: Clip(err.Error(), PreviewBytes)}
	case err != nil:
		return nil, &DependencyError{Cause: err}
	}
	return &Toolset{Toolset: tools, renewed: used}, nil
}

// Park keeps a toolset for a few minutes.
func (t *Toolsets) Park(key any, tools *Toolset) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.parked == nil {
		t.parked = map[any]*Toolset{}
	}
	t.parked[key] = tools
	tools.expiry = time.AfterFunc(parkedFor, func() {
		t.mu.Lock()
		if t.parked[key] == tools {
			delete(t.parked, key)
		}
		t.mu.Unlock()
		_ = tools.Close() // Nobody is left to tell.
	})
}

// Drop closes what is parked under key, if anything is.
func (t *Toolsets) Drop(key any) {
	if found := t.Unpark(key); found != nil {
		_ = found.Close() // Every call has its outcome.
	}
}

// Discard closes a toolset that is not parked, and does not wait for that.
func (t *Toolsets) Discard(tools *Toolset) {
	t.discarding.RLock()
	go func() {
		defer t.discarding.RUnlock()
		_ = tools.Close() // Nobody is left to tell.
	}()
}

// Close drops all that is parked, and waits for what was discarded.
func (t *Toolsets) Close() {
	var closing sync.WaitGroup
	t.mu.Lock()
	for key := range t.parked {
		closing.Go(func() { t.Drop(key) })
	}
	t.mu.Unlock()
	t.discarding.Lock()
	defer t.discarding.Unlock()
	closing.Wait()
}

// Unpark returns the toolset that is parked under key, or nil.
func (t *Toolsets) Unpark(key any) *Toolset {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.parked[key]
	delete(t.parked, key)
	if found == nil || !found.expiry.Stop() {
		return nil
	}
	return found
}

// UnknownPrefix starts what [Unknown] returns.
const UnknownPrefix = "Execution outcome UNKNOWN: "

// Unknown tells a model of a tool call that nobody saw end.
func Unknown(why string) string {
	return UnknownPrefix + why + "\nThe call may or may not have taken effect. Do not repeat it: look first at what it would have changed."
}

// CallerStopped is why a call is unknown that the ledger has as started, and no more.
const CallerStopped = "the worker that made the call stopped before it ended"
