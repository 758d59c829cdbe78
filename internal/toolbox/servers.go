package toolbox

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools/mcp"
)

// serverGroup returns an MCP server as a group. It is not started until its functions are wanted.
func serverGroup(c *connections, server string) *group {
	g := &group{name: name{own: server}, kind: kindServer}
	names := []string{server}
	g.listing = newListing(func(ctx context.Context) ([]*function, error) {
		tools, err := c.list(ctx, server)
		if err != nil {
			return nil, err
		}
		var functions []*function
		for _, tool := range tools {
			f := c.serverFunction(tool.Own, tool)
			f.run = func(ctx context.Context, session any, arguments json.RawMessage) (result, error) {
				answer, _, err := c.call(ctx, session, names, tool, arguments)
				return result{value: answer.Value, text: answer.Aside}, err
			}
			functions = append(functions, f)
		}
		return g.nameInPython(functions), nil
	})
	return g
}

// serverFunction describes an MCP tool as a function. The caller sets its run.
func (c *connections) serverFunction(called string, tool mcp.Tool) *function {
	return &function{
		name: name{own: called}, description: tool.Description, schema: tool.Parameters,
		repeatable: tool.Repeatable, readOnly: tool.ReadOnly, needs: c.servers[tool.Server].Needs,
	}
}

// checkServer refuses ${context.KEY} in a server's settings. Those serve a whole connection, and the listing of its
// tools, which are for nobody.
func checkServer(server mcp.Server) error {
	settings := slices.Concat([]string{server.URL}, server.Args, slices.Collect(maps.Values(server.Headers)), slices.Collect(maps.Values(server.Env)))
	if slices.ContainsFunc(settings, httpclient.MentionsContext) {
		return httpclient.ErrContextElsewhere
	}
	return checkNeeds(server.Needs)
}

// A failure to list is remembered for failureLasts times as long as it took to come. That spares each step of each
// session from waiting for a server that hangs, and lets one that was only restarting be asked again soon.
const (
	failureLasts   = 20
	longestFailure = 10 * time.Minute
)

// A listing is the functions of an MCP server. It is made once, so that the system prompt stays the
// same until the server's settings change.
type listing struct {
	fetch func(context.Context) ([]*function, error)

	lock      *semaphore.Weighted // guards the rest, and a caller can stop waiting for it
	listed    bool
	functions []*function
	failure   error
	retryAt   time.Time
}

func newListing(fetch func(context.Context) ([]*function, error)) *listing {
	return &listing{fetch: fetch, lock: semaphore.NewWeighted(1)}
}

func (l *listing) get(ctx context.Context) ([]*function, error) {
	if l.lock.Acquire(ctx, 1) != nil {
		return nil, ctx.Err()
	}
	defer l.lock.Release(1)
	if !l.listed && time.Now().After(l.retryAt) {
		began := time.Now()
		functions, err := l.fetch(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, ctx.Err() // It says nothing about the server.
		}
		l.functions, l.failure = functions, err
		l.listed = err == nil
		l.retryAt = began.Add(min(max(time.Second, failureLasts*time.Since(began)), longestFailure))
	}
	if !l.listed {
		return nil, &job.DependencyError{Cause: l.failure}
	}
	return l.functions, nil
}
