// Package program calls the functions of users' programs, such as one that uses the Python package. A program connects
// to a worker, and is then an MCP server on that connection. The package never sends a call twice. It may not import
// Temporal, or write to a store.
package program

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dormouse/dormouse/tools/mcp"
)

// A program is pinged every pingInterval, and is taken to be down if it then says nothing for pingTimeout. That is
// long, as a function that holds Python's interpreter lock keeps its program from answering.
const (
	pingInterval = 15 * time.Second
	pingTimeout  = 2 * time.Minute
)

// A Function is one that a program offers to its agent's cells. Its fields are as in tools.Tool.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Repeatable  bool            `json:"repeatable,omitempty"`
	Approval    bool            `json:"approval,omitempty"`
	Needs       []string        `json:"needs,omitempty"`
}

// A DownError means that an agent's program is not connected, and so was sent nothing.
type DownError struct{ Agent string }

func (e *DownError) Error() string {
	return fmt.Sprintf("the program of agent %q is not connected", e.Agent)
}

// Connections are those that programs have made to one worker. The zero value has none. Many goroutines may use one.
type Connections struct {
	mu sync.Mutex
	// open is in the order in which they were made.
	open []*connection
}

type connection struct {
	agent string
	tools *mcp.Toolset
	// calls counts those under way. [Connections.mu] guards it.
	calls int
	idle  sync.WaitGroup
}

func (c *connection) has(function string) bool {
	return slices.ContainsFunc(c.tools.Tools(), func(tool mcp.Tool) bool { return tool.Name == function })
}

// Serve sends calls of an agent's functions to the program at the other end of messages, until that is gone, or until
// ctx ends and the calls under way have too. It closes messages.
func (p *Connections) Serve(ctx context.Context, agent string, messages mcp.Messages) error {
	tools, err := mcp.Accept(ctx, agent, messages)
	if err != nil {
		return err
	}
	c := &connection{agent: agent, tools: tools}
	p.mu.Lock()
	p.open = append(p.open, c)
	p.mu.Unlock()

	connected, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() {
		defer hangUp()
		tools.Wait()
	})
	watching.Go(func() {
		keepAlive(connected, tools)
		_ = messages.Close() // This ends the pings and the calls under way.
	})
	select {
	case <-ctx.Done():
	case <-connected.Done():
	}
	p.drop(c)
	c.idle.Wait()
	hangUp()
	watching.Wait()
	return tools.Close()
}

// keepAlive returns when ctx ends, or the program does not answer.
func keepAlive(ctx context.Context, tools *mcp.Toolset) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pingInterval):
		}
		pinging, cancel := context.WithTimeout(ctx, pingTimeout)
		err := tools.Ping(pinging)
		cancel()
		if err != nil && !errors.As(err, new(mcp.ToolError)) {
			return
		}
	}
}

// drop sends a connection no more calls.
func (p *Connections) drop(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(other *connection) bool { return other == c })
}

// Check returns a [*DownError] unless the agent's program is connected.
func (p *Connections) Check(agent string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.open, func(c *connection) bool { return c.agent == agent }) {
		return &DownError{agent}
	}
	return nil
}

// Call calls a function in one of the agent's programs. Its errors are a [*DownError], and those of [mcp.Toolset.Answer].
func (p *Connections) Call(ctx context.Context, agent, function string, arguments json.RawMessage) (mcp.Answer, error) {
	for {
		c, err := p.take(agent, function)
		if err != nil {
			return mcp.Answer{}, err
		}
		answer, err := c.call(ctx, function, arguments)
		p.giveBack(c)
		if !errors.Is(err, mcp.ErrNotSent) || ctx.Err() != nil {
			return answer, err
		}
		p.drop(c)
	}
}

// call pings first. A program whose machine has gone leaves its connection open, and the outcome of a call that was
// written to that would be unknown. A program that is about to exit refuses the ping.
func (c *connection) call(ctx context.Context, function string, arguments json.RawMessage) (mcp.Answer, error) {
	if err := c.tools.Ping(ctx); err != nil {
		return mcp.Answer{}, fmt.Errorf("%w: %s", mcp.ErrNotSent, err.Error())
	}
	return c.tools.Answer(ctx, function, arguments)
}

// take picks the least busy of the connections that have a function, and of those the newest.
func (p *Connections) take(agent, function string) (*connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var best *connection
	var missing error = &DownError{agent}
	for _, c := range p.open {
		switch {
		case c.agent != agent:
		case !c.has(function):
			missing = mcp.ToolError("the call was not made: the program that is connected has no such function")
		case best == nil || c.calls <= best.calls:
			best = c
		}
	}
	if best == nil {
		return nil, missing
	}
	best.calls++
	best.idle.Add(1)
	return best, nil
}

func (p *Connections) giveBack(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.calls--
	c.idle.Done()
}
