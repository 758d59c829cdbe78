package toolbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/toolbox/signature"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
)

const reconnected = "\nNote: the connection to the tools was lost before this call, and made anew. What they kept from earlier calls may be gone."

// A Set is the tools of a chain's task or a ReAct loop, which a model calls with no cell between. Their
// names have no groups, and their results are text. One goroutine at a time may use it.
type Set struct {
	// Used means that the set's owner has called an MCP tool before, so that the model must be told of a new connection.
	Used bool
	// Context is whom its calls are for.
	Context api.Context

	functions   []*function
	connections *connections
	conn        *connection // nil if it has no MCP tools
}

// Add adds Go functions. One called crm.lookup becomes crm_lookup, with underscores at its end if that is taken.
func (s *Set) Add(funcs ...tools.Tool) {
	for _, tool := range funcs {
		called := strings.ReplaceAll(tool.Name, ".", "_")
		for called != tool.Name && (find(s.functions, called) != nil || slices.ContainsFunc(funcs, func(t tools.Tool) bool { return t.Name == called })) {
			called += "_"
		}
		s.add(goFunction(called, tool, true))
	}
}

func (s *Set) add(f *function) {
	f.python = f.own
	root, parameters := readShape(f.schema), signature.Parameters(f.schema)
	var written []string
	for i, p := range parameters {
		types := root.types(root.Properties[p.Name], 0)
		parameters[i].KeepsNull = slices.Contains(types, "None") || slices.Contains(types, "Any")
		if p.Required {
			written = append(written, p.Name)
		} else {
			written = append(written, p.Name+"="+cmp.Or(string(p.Default), "None"))
		}
	}
	f.signature = signature.Signature{Written: f.own + "(" + strings.Join(written, ", ") + ")", Parameters: parameters, Schema: f.schema}
	s.functions = append(s.functions, f)
}

// Connect adds to a set the tools of MCP servers, each name "server" or "server/tool", over the connection that
// the owner has had if that is still open. Unless it fails, [Set.KeepOpen] or [Set.Close] must follow.
//
// Nothing that uses a set can wait for a person, so a tool that needs approval is a [*job.InputError], as are a
// wrong name and a key that the set's context lacks. A server that fails is a [*job.DependencyError].
func (b *Box) Connect(ctx context.Context, s *Set, owner any, names []string) (err error) {
	if len(names) == 0 {
		return nil
	}
	s.connections, s.conn = b.connections, b.connections.borrow(owner, names)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	toolset, err := b.connections.open(ctx, s.conn)
	switch {
	case errors.Is(err, mcp.ErrInvalid):
		return badTools("%v", err)
	case err != nil:
		return &job.DependencyError{Cause: err}
	}
	if err := b.refuseApproval(ctx, toolset.Tools()); err != nil {
		return err
	}
	own, given := Set{functions: s.functions}, s.Context.Values()
	for _, tool := range toolset.Tools() {
		if own.Has(tool.Name) {
			return badTools("the worker has a tool called %s already: name only the server's others, as server/tool", tool.Name)
		}
		f := b.connections.serverFunction(tool.Name, tool)
		if i := slices.IndexFunc(f.needs, func(key string) bool { return given[key] == "" }); i >= 0 {
			return &job.InputError{Key: "context", Problem: fmt.Sprintf("MCP server %q needs the key %q: give it, as in --context %[2]s=VALUE", tool.Server, f.needs[i])}
		}
		f.schema = schema.AsParameters(f.schema)
		f.run = func(ctx context.Context, _ any, arguments json.RawMessage) (result, error) {
			return s.callServer(ctx, tool, arguments)
		}
		s.add(f)
	}
	return nil
}

func badTools(format string, args ...any) error {
	return &job.InputError{Key: "mcp_tools", Problem: job.Clip(fmt.Sprintf(format, args...), job.PreviewBytes)}
}

func (b *Box) refuseApproval(ctx context.Context, offered []mcp.Tool) error {
	var needing, free []string
	for _, tool := range offered {
		needs, err := b.needsApproval(ctx, tool)
		switch {
		case err != nil:
			return err
		case needs:
			needing = append(needing, tool.Server+"/"+tool.Own)
		default:
			free = append(free, tool.Server+"/"+tool.Own)
		}
	}
	if len(needing) == 0 {
		return nil
	}
	remedy := "take it out of mcp_tools"
	if len(free) > 0 {
		remedy = "name only tools that need none (" + list(free) + ")"
	}
	return badTools("a chain or a ReAct loop cannot wait for a person, and approval is required for %s: %s, or have an agent make the call", list(needing), remedy)
}

// needsApproval reads the names under Config.Approval as it does for a cell, by the server's whole listing.
func (b *Box) needsApproval(ctx context.Context, tool mcp.Tool) (bool, error) {
	g := b.groups[slices.IndexFunc(b.groups, func(g *group) bool { return g.own == tool.Server })]
	if named := b.approval.functions[g]; len(named) == 0 || slices.Contains(named, "") {
		return len(named) > 0, nil
	}
	functions, err := g.list(ctx)
	if err != nil {
		return false, err
	}
	f := find(functions, tool.Own)
	return f != nil && b.approval.has(g, f), b.approval.verify(g, functions)
}

func (s *Set) callServer(ctx context.Context, tool mcp.Tool, arguments json.RawMessage) (result, error) {
	before := s.conn
	answer, first, err := s.connections.call(ctx, before.key.owner, before.names, tool, arguments)
	s.conn = s.connections.borrow(before.key.owner, before.names) // The call may have replaced it.
	s.connections.giveBack(before)

	note := ""
	if first && s.Used {
		note = reconnected
	}
	s.Used = s.Used || first
	if err != nil {
		return result{}, fmt.Errorf("%w%s", err, note)
	}
	return result{text: answer.Text + note}, nil
}

// KeepOpen keeps the set's connection for its owner's next set, for a few minutes or until [Box.Release].
func (s *Set) KeepOpen() {
	if s.conn != nil {
		s.connections.giveBack(s.conn)
		s.conn = nil
	}
}

// Close ends the set's connection.
func (s *Set) Close() {
	if s.conn == nil {
		return
	}
	s.connections.retire(s.conn)
	if s.connections.giveBack(s.conn) {
		<-s.conn.closed
	}
	s.conn = nil
}

// Tools returns the tools as a provider takes them.
func (s *Set) Tools() (all []llm.Tool) {
	for _, f := range s.functions {
		all = append(all, llm.Tool{Name: f.own, Description: f.description, Parameters: f.schema})
	}
	return all
}

// Describe writes a line for each tool, as in "order(item, count=None): Orders something."
func (s *Set) Describe() (lines []string) {
	for _, f := range s.functions {
		description := strings.Join(strings.Fields(f.description), " ")
		lines = append(lines, strings.TrimSuffix(f.signature.Written+": "+description, ": "))
	}
	return lines
}

// Names lists the tools for a model that has named none of them.
func (s *Set) Names() string { return list(pythonNames(s.functions)) }

// Has reports whether [Set.Prepare] finds a tool by that name.
func (s *Set) Has(name string) bool { return s.find(name) != nil }

// find minds the case of a name only where that tells two tools apart.
func (s *Set) find(name string) *function {
	i := slices.IndexFunc(s.functions, func(f *function) bool { return strings.EqualFold(f.own, name) })
	if i < 0 {
		return nil
	}
	return cmp.Or(find(s.functions, name), s.functions[i])
}

// Prepare is [Box.Prepare] for a set. What is wrong with a call is its Refusal.
func (s *Set) Prepare(name string, args []json.RawMessage, kwargs json.RawMessage) *Call {
	f := s.find(name)
	if f == nil {
		return &Call{Name: name, Refusal: fmt.Errorf("there is no tool named %.100q: the tools are %s", name, s.Names())}
	}
	return f.call(nil, s.Context.Values(), f.own, args, kwargs)
}
