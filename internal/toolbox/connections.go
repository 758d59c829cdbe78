package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dormouse/dormouse/tools/mcp"
)

// idleFor is how long an unused connection stays open. It outlasts the longest pause between two attempts, unless a provider asks for more.
const idleFor = 3 * time.Minute

// connections keeps each owner's connection to its MCP servers from call to call, as a server may keep state in
// it. An owner is a session, a chain's task or a ReAct loop.
type connections struct {
	servers map[string]mcp.Server
	*pool
}

// A pool is shared by a box and those that [Box.With] makes from it. Its keys hold the servers' settings, so the boxes
// share what they know of a server for as long as those are the same.
type pool struct {
	mu      sync.Mutex
	current map[connectionKey]*connection
	// listed has the tools of each server that has listed them.
	listed map[string][]mcp.Tool
	// closing is read-locked for each connection that is being closed.
	closing sync.RWMutex
}

type connectionKey struct {
	owner   any
	servers string // from [connections.identify]
}

type connection struct {
	key   connectionKey
	names []string

	// connections.mu guards these.
	users int
	idle  *time.Timer

	lock   *semaphore.Weighted // guards tools, and a caller can stop waiting for it
	tools  *mcp.Toolset        // nil until it is open
	used   atomic.Bool         // whether a call has gone over it
	closed chan struct{}
}

func newPool() *pool {
	return &pool{current: map[connectionKey]*connection{}, listed: map[string][]mcp.Tool{}}
}

// identify returns a text that changes with the names, each "server" or "server/tool", and with their servers' settings.
func (c *connections) identify(names ...string) (text string) {
	for _, name := range names {
		server, _, _ := strings.Cut(strings.TrimSpace(name), "/")
		text += fmt.Sprintf("%q %#v\n", name, c.servers[server])
	}
	return text
}

// list returns a server's tools. It asks the server only once, over a connection for that alone.
func (c *connections) list(ctx context.Context, server string) ([]mcp.Tool, error) {
	c.mu.Lock()
	listed, known := c.listed[c.identify(server)]
	c.mu.Unlock()
	if known {
		return listed, nil
	}
	conn := c.borrow(new(int), []string{server})
	defer c.giveBack(conn)
	defer c.retire(conn)
	tools, err := c.open(ctx, conn)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed[conn.key.servers] = tools.Tools()
	return tools.Tools(), nil
}

// dropOthers retires the connections to servers that c lacks or has other settings for, and forgets their tools.
func (c *connections) dropOthers() {
	c.retireAll(func(conn *connection) bool { return conn.key.servers != c.identify(conn.names...) })
	own := map[string]bool{}
	for server := range c.servers {
		own[c.identify(server)] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.listed, func(server string, _ []mcp.Tool) bool { return !own[server] })
}

// borrow returns a connection that may have yet to open, and that stays open until it is given back.
func (c *connections) borrow(owner any, names []string) *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := connectionKey{owner, c.identify(names...)}
	conn := c.current[key]
	if conn == nil {
		conn = &connection{key: key, names: names, lock: semaphore.NewWeighted(1), closed: make(chan struct{})}
		c.current[key] = conn
	} else if conn.users == 0 {
		conn.idle.Stop()
	}
	conn.users++
	return conn
}

func (c *connections) open(ctx context.Context, conn *connection) (_ *mcp.Toolset, err error) {
	if conn.lock.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer conn.lock.Release(1)
	if conn.tools == nil {
		conn.tools, err = mcp.Open(ctx, c.servers, conn.names)
	}
	return conn.tools, err
}

// giveBack ends a borrow, and reports whether it has begun to close the connection.
func (c *connections) giveBack(conn *connection) (closing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn.users--
	switch {
	case conn.users > 0:
		return false
	case c.current[conn.key] == conn:
		conn.idle = time.AfterFunc(idleFor, func() { c.retire(conn) })
		return false
	}
	c.closeInBackground(conn)
	return true
}

// retire closes a connection once nobody uses it. Later calls connect anew.
func (c *connections) retire(conn *connection) {
	c.retireAll(func(other *connection) bool { return other == conn })
}

// retireAll closes each connection that matches, in the background. Its last user closes one that is in use.
func (c *connections) retireAll(matches func(*connection) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, conn := range c.current {
		if !matches(conn) {
			continue
		}
		delete(c.current, key)
		if conn.users == 0 {
			conn.idle.Stop()
			c.closeInBackground(conn)
		}
	}
}

func (c *connections) closeInBackground(conn *connection) {
	c.closing.RLock()
	go func() {
		defer c.closing.RUnlock()
		defer close(conn.closed)
		if conn.tools != nil {
			_ = conn.tools.Close() // Every call has its outcome.
		}
	}()
}

func (c *connections) close() {
	c.retireAll(func(*connection) bool { return true })
	c.closing.Lock()
	defer c.closing.Unlock()
}

// call makes a call over the owner's connection to the named servers. If that had ended, as when a server has
// restarted or has let its session expire, it connects again. First says that no earlier call had the connection.
func (c *connections) call(ctx context.Context, owner any, names []string, tool mcp.Tool, arguments json.RawMessage) (answer mcp.Answer, first bool, err error) {
	for range 2 {
		conn := c.borrow(owner, names)
		answer, err = c.send(ctx, conn, tool, arguments)
		again := errors.Is(err, mcp.ErrNotSent) && ctx.Err() == nil
		if again {
			c.retire(conn)
		}
		first = !errors.As(err, new(unsentError)) && !conn.used.Swap(true)
		c.giveBack(conn)
		if !again {
			break
		}
	}
	return answer, first, err
}

func (c *connections) send(ctx context.Context, conn *connection, tool mcp.Tool, arguments json.RawMessage) (mcp.Answer, error) {
	tools, err := c.open(ctx, conn)
	if err != nil {
		return mcp.Answer{}, unsentError{fmt.Errorf("the call was not sent: %w", err)}
	}
	offered := tools.Tools()
	i := slices.IndexFunc(offered, func(t mcp.Tool) bool { return t.Server == tool.Server && t.Own == tool.Own })
	if i < 0 {
		return mcp.Answer{}, fmt.Errorf("MCP server %q no longer has the tool %q", tool.Server, tool.Own)
	}
	answer, err := tools.Answer(ctx, offered[i].Name, arguments)
	switch {
	case err == nil, errors.As(err, new(mcp.ToolError)):
		return answer, err
	case errors.Is(err, mcp.ErrNotSent):
		return answer, unsentError{err}
	default:
		return answer, unknownError{err}
	}
}
