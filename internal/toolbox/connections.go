package toolbox

import (
	"context"
	"sync"

	"github.com/dormouse/dormouse/internal/job"
)

// A line is one session's connection to one MCP server, which may keep state in it.
type line struct{ session, server string }

// connections lets the calls that a session makes at one time share a line. Between calls it is
// parked, so that one which nobody releases is closed after a few minutes.
type connections struct {
	toolsets *job.Toolsets

	mu     sync.Mutex
	leases map[line]*lease
}

// A lease is a line that is in use.
type lease struct {
	users int           // guarded by connections.mu
	turn  chan struct{} // a lock for set, which a caller can stop waiting for
	set   *job.Toolset  // nil until it is connected
}

func newConnections(toolsets *job.Toolsets) *connections {
	return &connections{toolsets: toolsets, leases: map[line]*lease{}}
}

func (c *connections) borrow(l line) *lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leases[l] == nil {
		c.leases[l] = &lease{turn: make(chan struct{}, 1), set: c.toolsets.Unpark(l)}
	}
	c.leases[l].users++
	return c.leases[l]
}

func (l *lease) connect(ctx context.Context, open func() (*job.Toolset, error)) (_ *job.Toolset, err error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if l.set == nil {
		l.set, err = open()
	}
	return l.set, err
}

func (c *connections) giveBack(l line, held *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held.users--; held.users > 0 {
		return
	}
	current := c.leases[l] == held
	if current {
		delete(c.leases, l)
	}
	switch {
	case held.set == nil:
	case current:
		c.toolsets.Park(l, held.set)
	default:
		c.toolsets.Discard(held.set)
	}
}

// retire has later calls connect anew. The lease's last user closes it.
func (c *connections) retire(l line, held *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leases[l] == held {
		delete(c.leases, l)
	}
}

func (c *connections) release(session string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for server := range c.toolsets.Servers {
		l := line{session, server}
		delete(c.leases, l)
		if set := c.toolsets.Unpark(l); set != nil {
			c.toolsets.Discard(set)
		}
	}
}
