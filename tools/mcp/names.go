package mcp

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxName is the longest name of a tool that model providers accept.
const maxName = 64

var refusedInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// An offer is a tool, and where calls to it go.
type offer struct {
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

// pick keeps those of a server's offers that are wanted.
func (c choice) pick(server string, offers []offer) ([]offer, error) {
	var known []string
	for _, o := range offers {
		known = append(known, o.Own)
	}
	for _, tool := range c.tools {
		if !slices.Contains(known, tool) {
			return nil, invalid("MCP server %q has no tool %q: its tools are %s", server, tool, list(known))
		}
	}
	return slices.DeleteFunc(offers, func(o offer) bool { return !c.all && !slices.Contains(c.tools, o.Own) }), nil
}

// rename gives each offer a name that providers accept and no other has.
func rename(offers []offer) {
	uses := map[string]int{}
	for _, o := range offers {
		uses[o.Own]++
	}
	taken := map[string]bool{}
	for i, o := range offers {
		if uses[o.Own] == 1 && o.Own != "" && len(o.Own) <= maxName && !refusedInName.MatchString(o.Own) {
			offers[i].Name, taken[o.Own] = o.Own, true
		}
	}
	for i, o := range offers {
		if o.Name != "" {
			continue
		}
		stem := refusedInName.ReplaceAllString(o.connection.name+"_"+o.Own, "_")
		name := stem[:min(len(stem), maxName)]
		for n := 2; taken[name]; n++ {
			suffix := "_" + strconv.Itoa(n)
			name = stem[:min(len(stem), maxName-len(suffix))] + suffix
		}
		offers[i].Name, taken[name] = name, true
	}
}
