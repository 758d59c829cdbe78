// Package mcp lets a model call the tools of Model Context Protocol servers, over stdio or
// streamable HTTP. It knows nothing of Temporal or of the store: it never sends a call twice, and
// says whether one that failed may have run, so that its caller can keep a ledger.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// connectTimeout bounds starting one server and listing its tools. It is generous because
	// launchers such as npx and uvx download the server first.
	connectTimeout = 2 * time.Minute

	defaultTimeout = 5 * time.Minute
)

var (
	// ErrInvalid is wrapped by the errors that a retry cannot fix: an unknown server or tool, a
	// command that cannot be run, credentials that were refused.
	ErrInvalid = errors.New("invalid MCP settings")

	// ErrNotSent is wrapped by the error of a call that certainly never reached its tool.
	ErrNotSent = errors.New("the call was not sent")
)

// Server says how to reach one MCP server. Set either Command or URL.
type Server struct {
	// Command is a program that speaks MCP on its standard input and output. A bare name is
	// looked for on this process's PATH.
	Command string
	Args    []string
	// Env is all that the program gets beyond PATH, HOME, TMPDIR, the user's name and the locale.
	Env map[string]string
	// Dir is its working folder. The default is this process's.
	Dir string

	// URL is a streamable HTTP endpoint.
	URL string
	// Headers go with each request to it, and to no other host.
	Headers map[string]string

	// Needs names the keys of the context that its tools read. Each call has the whole context as _meta.context, and a
	// worker makes none if one of these is absent or empty.
	Needs []string

	// Timeout bounds one call. The default is 5 minutes.
	Timeout time.Duration
}

// Tool is a tool as a model sees it.
type Tool struct {
	// Name is the tool's own, unless providers would refuse that or another tool has it too.
	Name string
	// Server is the name of the tool's server, and Own is what that server calls the tool.
	Server, Own string
	Description string
	// Parameters is the JSON Schema of its arguments.
	Parameters json.RawMessage
	// Repeatable means that the server marks it read-only or idempotent, and ReadOnly the first of those.
	Repeatable, ReadOnly bool
}

// Toolset is some tools, and a connection to each of their servers. It is safe for concurrent use.
type Toolset struct {
	connections []*connection
	tools       []boundTool
}

// Open connects to the servers in names, each "server" for all of its tools or "server/tool" for
// one. Connecting may take 2 minutes, or until ctx ends. The connections last until
// [Toolset.Close], so a server keeps its state from one call to the next.
func Open(ctx context.Context, servers map[string]Server, names []string) (*Toolset, error) {
	chosen, err := choose(servers, names)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("no answer in %s", connectTimeout))
	defer cancel()

	t := &Toolset{}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		if err := t.add(ctx, name, servers[name], chosen[name]); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	rename(t.tools)
	return t, nil
}

func (t *Toolset) add(ctx context.Context, name string, server Server, wanted choice) error {
	c, err := connect(ctx, name, server)
	if err != nil {
		return err
	}
	t.connections = append(t.connections, c)
	tools, err := c.listTools(ctx)
	if err != nil {
		return err
	}
	tools, err = wanted.pick(name, tools)
	t.tools = append(t.tools, tools...)
	return err
}

// Tools lists the tools, by their server's name and then their own.
func (t *Toolset) Tools() []Tool {
	listed := make([]Tool, len(t.tools))
	for i, tool := range t.tools {
		listed[i] = tool.Tool
	}
	return listed
}

// Call runs the tool that [Toolset.Tools] calls name. Arguments is a JSON object, or empty for none.
//
// What a model could correct, or should hear of, is a Result with IsError: a wrong name, bad arguments,
// the tool's own failure. An error means that nobody saw the call end, so it may or may not have
// run, unless the error wraps [ErrNotSent].
func (t *Toolset) Call(ctx context.Context, name, arguments string) (Result, error) {
	i := slices.IndexFunc(t.tools, func(tool boundTool) bool { return tool.Name == name })
	if i < 0 {
		var known []string
		for _, tool := range t.tools {
			known = append(known, tool.Name)
		}
		return failure(fmt.Sprintf("There is no tool named %q. The tools are: %s.", name, list(known))), nil
	}
	arguments = cmp.Or(strings.TrimSpace(arguments), "{}")
	var object json.RawMessage
	if err := json.Unmarshal([]byte(arguments), &object); err != nil {
		return failure(fmt.Sprintf("The arguments are not valid JSON: %v. Send one JSON object.", err)), nil
	}
	if object[0] != '{' {
		return failure("The arguments are not a JSON object. Send one JSON object."), nil
	}
	answer, err := t.Answer(ctx, name, object)
	if failed, ok := errors.AsType[ToolError](err); ok {
		return failure(string(failed)), nil
	}
	return Result{Text: answer.Text}, err
}

// Value is [Toolset.Answer] for a program that wants only the value.
func (t *Toolset) Value(ctx context.Context, name string, arguments json.RawMessage) (json.RawMessage, error) {
	answer, err := t.Answer(ctx, name, arguments)
	return answer.Value, err
}

// Answer runs a tool, and returns its result in every form. The tool's own failure is a [ToolError]. Any
// other error is as [Toolset.Call]'s.
func (t *Toolset) Answer(ctx context.Context, name string, arguments json.RawMessage) (Answer, error) {
	i := slices.IndexFunc(t.tools, func(tool boundTool) bool { return tool.Name == name })
	if i < 0 {
		return Answer{}, ToolError(fmt.Sprintf("the server has no tool named %q", name))
	}
	c := t.tools[i].connection
	reply, err := c.call(ctx, t.tools[i].Own, arguments)
	if err != nil {
		return Answer{}, err
	}
	return c.answerOf(reply, attacherOf(ctx)), nil
}

// Close ends the connections, and each stdio server with its children, within 10 seconds. Calls
// that are under way fail.
func (t *Toolset) Close() error {
	errs := make([]error, len(t.connections))
	var closing sync.WaitGroup
	for i, c := range t.connections {
		closing.Go(func() { errs[i] = c.close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}

// maxName is the longest name of a tool that model providers accept.
const maxName = 64

var refusedInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// A boundTool is a tool, and the connection that calls to it go to.
type boundTool struct {
	Tool
	connection *connection
}

// A choice is what is wanted of one server.
type choice struct {
	all   bool
	tools []string
}

func choose(servers map[string]Server, names []string) (map[string]choice, error) {
	chosen := map[string]choice{}
	for _, name := range names {
		server, tool, one := strings.Cut(strings.TrimSpace(name), "/")
		settings, known := servers[server]
		switch {
		case !known:
			return nil, invalid("unknown MCP server %q (known: %s): add mcp.%s to the worker's config file",
				server, list(slices.Sorted(maps.Keys(servers))), server)
		case one && tool == "":
			return nil, invalid("%q names no tool: write %s for all of its tools, or %s/TOOL", name, server, server)
		case (settings.Command == "") == (settings.URL == ""):
			return nil, invalid("MCP server %q: give it either a command or a url", server)
		}
		c := chosen[server]
		if one {
			c.tools = append(c.tools, tool)
		} else {
			c.all = true
		}
		chosen[server] = c
	}
	return chosen, nil
}

// pick keeps those of a server's tools that are wanted.
func (c choice) pick(server string, tools []boundTool) ([]boundTool, error) {
	var known []string
	for _, t := range tools {
		known = append(known, t.Own)
	}
	for _, tool := range c.tools {
		if !slices.Contains(known, tool) {
			return nil, invalid("MCP server %q has no tool %q: its tools are %s", server, tool, list(known))
		}
	}
	return slices.DeleteFunc(tools, func(t boundTool) bool { return !c.all && !slices.Contains(c.tools, t.Own) }), nil
}

// rename gives each tool a name that providers accept and no other has.
func rename(tools []boundTool) {
	uses := map[string]int{}
	for _, t := range tools {
		uses[t.Own]++
	}
	taken := map[string]bool{}
	for i, t := range tools {
		if uses[t.Own] == 1 && t.Own != "" && len(t.Own) <= maxName && !refusedInName.MatchString(t.Own) {
			tools[i].Name = t.Own
			taken[t.Own] = true
		}
	}
	for i, t := range tools {
		if t.Name != "" {
			continue
		}
		stem := refusedInName.ReplaceAllString(t.connection.name+"_"+t.Own, "_")
		name := stem[:min(len(stem), maxName)]
		for n := 2; taken[name]; n++ {
			suffix := "_" + strconv.Itoa(n)
			name = stem[:min(len(stem), maxName-len(suffix))] + suffix
		}
		tools[i].Name = name
		taken[name] = true
	}
}
