package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/tools/mcp"
)

// group returns an MCP server as a group. It is not started until its functions are wanted.
func (c *connections) group(server string) *group {
	g := &group{name: name{own: server}, kind: kindServer}
	g.listing = newListing(func(ctx context.Context) ([]*function, error) {
		set, err := c.open(ctx, server)
		if err != nil {
			return nil, err
		}
		defer c.toolsets.Discard(set)
		var functions []*function
		for _, tool := range set.Tools() {
			functions = append(functions, &function{
				name: name{own: tool.Own}, description: tool.Description, schema: tool.Parameters, repeatable: tool.Repeatable,
				run: func(ctx context.Context, session string, arguments json.RawMessage) (json.RawMessage, error) {
					return c.run(ctx, line{session, server}, tool.Own, arguments)
				},
			})
		}
		return g.adopt(functions), nil
	})
	return g
}

func (c *connections) open(ctx context.Context, server string) (*job.Toolset, error) {
	set, err := mcp.Open(ctx, c.toolsets.Servers, []string{server})
	if err != nil {
		return nil, err
	}
	return &job.Toolset{Toolset: set}, nil
}

// run tries once more, on a new connection, if the server had gone before the call was sent.
func (c *connections) run(ctx context.Context, l line, own string, arguments json.RawMessage) (json.RawMessage, error) {
	value, err := c.try(ctx, l, own, arguments)
	if errors.Is(err, mcp.ErrNotSent) && ctx.Err() == nil {
		value, err = c.try(ctx, l, own, arguments)
	}
	return value, err
}

func (c *connections) try(ctx context.Context, l line, own string, arguments json.RawMessage) (json.RawMessage, error) {
	held := c.borrow(l)
	defer c.giveBack(l, held)
	set, err := held.connect(ctx, func() (*job.Toolset, error) { return c.open(ctx, l.server) })
	if err != nil {
		return nil, fmt.Errorf("the call was not sent: %w", err)
	}
	offered := set.Tools()
	i := slices.IndexFunc(offered, func(tool mcp.Tool) bool { return tool.Own == own })
	if i < 0 {
		return nil, fmt.Errorf("MCP server %q no longer has the tool %q", l.server, own)
	}
	value, err := set.Value(ctx, offered[i].Name, arguments)
	switch {
	case err == nil, errors.As(err, new(mcp.ToolError)):
	case !errors.Is(err, mcp.ErrNotSent):
		err = unseenError{err}
	case ctx.Err() == nil:
		c.retire(l, held)
	}
	return value, err
}
