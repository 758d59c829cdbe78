// Package toolbox stands behind `await tools.crm.lookup(id=7)` in a cell. It gives MCP servers, HTTP
// services and Go functions one set of names, shows them to the model as Python, and calls them.
// It knows nothing of Temporal or of the store: it never sends a call twice, and says whether one
// that failed may have run, so that its caller can keep a ledger.
package toolbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/signature"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/service"
)

var funcName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$`)

// Config is all the tools that a worker has.
type Config struct {
	// Toolsets has the MCP servers. Its owner closes it.
	Toolsets *job.Toolsets
	Services map[string]service.Service
	Funcs    []tools.Tool
}

// A Box holds a worker's tools. Many goroutines may use one.
type Box struct {
	// plain are the Go functions that are in no group. One may share its name with a group, since a
	// cell either calls tools.NAME or goes on to tools.NAME.FUNCTION.
	plain       *group
	groups      []*group // by name
	connections *connections
	described   sync.Map // a grant's key to its description; there is one grant for each profile
}

// A name is what something is called where it is defined, and in Python.
type name struct{ own, python string }

func (n name) is(spelling string) bool { return spelling == n.own || spelling == n.python }

type kind string

const (
	kindFuncs   kind = "a group of Go functions"
	kindServer  kind = "an MCP server"
	kindService kind = "an HTTP service"
)

// A group is what a cell reaches as tools.NAME.
type group struct {
	name
	kind kind
	// about is shown once, above its functions.
	about string
	// functions are known from the start, but for an MCP server, which has a listing.
	functions []*function
	listing   *listing
}

func (g *group) list(ctx context.Context) ([]*function, error) {
	if g.listing != nil {
		return g.listing.get(ctx)
	}
	return g.functions, nil
}

// qualify puts the group's name, if it has one, before a function's.
func (g *group) qualify(function string) string {
	return strings.TrimPrefix(g.python+"."+function, ".")
}

// A function is something that a cell can call.
type function struct {
	name
	description          string
	schema               json.RawMessage
	repeatable, approval bool
	// check, if there is one, refuses arguments that the schema lets pass.
	check func(arguments json.RawMessage) error
	run   func(ctx context.Context, session string, arguments json.RawMessage) (json.RawMessage, error)

	// These are set by [group.adopt].
	signature signature.Signature
	keywords  []name // one for each parameter
	notes     string // the lines under its signature
}

// adopt gives functions their names and signatures in Python.
func (g *group) adopt(functions []*function) []*function {
	slices.SortFunc(functions, func(a, b *function) int { return strings.Compare(a.own, b.own) })
	var names []*name
	for _, f := range functions {
		names = append(names, &f.name)
	}
	if g.python == "" {
		spell(names, topLevel)
	} else {
		spell(names, attribute)
	}
	for _, f := range functions {
		f.write("tools." + g.qualify(f.python))
	}
	return functions
}

// New checks the tools' names and settings. It connects to nothing.
func New(cfg Config) (*Box, error) {
	if cfg.Toolsets == nil {
		cfg.Toolsets = new(job.Toolsets)
	}
	b := &Box{plain: &group{kind: kindFuncs}, connections: newConnections(cfg.Toolsets)}
	for server := range cfg.Toolsets.Servers {
		b.groups = append(b.groups, b.connections.group(server))
	}
	for _, called := range slices.Sorted(maps.Keys(cfg.Services)) {
		g, err := serviceGroup(called, cfg.Services[called])
		if err != nil {
			return nil, fmt.Errorf("HTTP service %q: %w", called, err)
		}
		b.groups = append(b.groups, g)
	}
	if err := b.addFuncs(cfg.Funcs); err != nil {
		return nil, err
	}

	slices.SortStableFunc(b.groups, func(a, b *group) int { return strings.Compare(a.own, b.own) })
	var names []*name
	for i, g := range b.groups {
		if i > 0 && b.groups[i-1].own == g.own {
			return nil, fmt.Errorf("tools.%s would be both %s and %s: rename one", g.own, b.groups[i-1].kind, g.kind)
		}
		names = append(names, &g.name)
	}
	spell(names, topLevel)
	for _, g := range b.all() {
		g.adopt(g.functions)
	}
	return b, nil
}

func (b *Box) all() []*group { return append([]*group{b.plain}, b.groups...) }

func (b *Box) addFuncs(funcs []tools.Tool) error {
	groups := map[string]*group{"": b.plain}
	for i, tool := range funcs {
		taken := slices.ContainsFunc(funcs[:i], func(t tools.Tool) bool { return t.Name == tool.Name })
		if taken || !funcName.MatchString(tool.Name) || tool.Call == nil {
			return fmt.Errorf("tool %q: give it a Call, and a name of its own in letters, digits and underscores, as NAME or GROUP.NAME", tool.Name)
		}
		in, own, grouped := strings.Cut(tool.Name, ".")
		if !grouped {
			in, own = "", tool.Name
		}
		if groups[in] == nil {
			groups[in] = &group{name: name{own: in}, kind: kindFuncs}
			b.groups = append(b.groups, groups[in])
		}
		groups[in].functions = append(groups[in].functions, goFunction(own, tool))
	}
	return nil
}

// Release closes a session's connections to MCP servers, in the background. One that is in use is
// closed when its calls have ended.
func (b *Box) Release(session string) { b.connections.release(session) }
