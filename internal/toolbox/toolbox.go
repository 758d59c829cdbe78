// Package toolbox makes every tool call: a cell's `await tools.crm.lookup(id=7)`, a chain's and a ReAct
// loop's. It names MCP servers, HTTP services and Go functions, checks arguments against their schemas, says which
// calls need approval, and makes each at most once, by a ledger that its caller keeps. It may not import
// Temporal, or write to a store.
package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/toolbox/signature"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/tools/service"
)

var funcName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$`)

// Config is all the tools that a worker has.
type Config struct {
	Servers  map[string]mcp.Server
	Services map[string]service.Service
	Funcs    []tools.Tool
	// Approval names, as a [Grant] does, the tools whose calls need approval whoever makes them.
	Approval []string
}

// A Box holds a worker's tools. Many goroutines may use one.
type Box struct {
	// plain are the Go functions that are in no group. One may share its name with a group, since a
	// cell either calls tools.NAME or goes on to tools.NAME.FUNCTION.
	plain       *group
	groups      []*group // by name
	funcs       []tools.Tool
	approval    selection
	connections *connections
	described   sync.Map // a grant's key to its description; there is one grant for each profile
	*background
}

// background is the work of [Box.Go], for a box and those that [Box.With] makes from it.
type background struct {
	// open is a context that [Box.Close] ends, by calling stop.
	open context.Context
	stop context.CancelFunc
	// working is read-locked by each goroutine of [Box.Go], so that Close can wait for them. Unlike a WaitGroup, it
	// lets one start meanwhile.
	working sync.RWMutex
}

// A name has two spellings: the one that its server or its author gave it, and the one that Python knows it by.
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
	// functions are known from the start. An MCP server has a listing instead.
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

// A function is something that can be called.
type function struct {
	name
	description                    string
	schema                         json.RawMessage
	repeatable, readOnly, approval bool
	// needs are the keys that a call's context must have, and checkContext, if there is one, refuses values for them.
	needs        []string
	checkContext func(context map[string]string) error
	// check, if there is one, refuses arguments that the schema lets pass.
	check func(arguments json.RawMessage) error
	run   func(ctx context.Context, owner any, arguments json.RawMessage) (result, error)

	// These are set by [group.nameInPython].
	signature signature.Signature
	keywords  []name // one for each parameter
	notes     string // the lines under its signature
}

// A result is what a function returns. Its fields are as in [Outcome].
type result struct {
	value      json.RawMessage
	text       string
	httpStatus int
}

// nameInPython gives functions their names and signatures in Python.
func (g *group) nameInPython(functions []*function) []*function {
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
		f.writeSignature("tools." + g.qualify(f.python))
	}
	return functions
}

// New checks the tools' names and settings. It connects to nothing.
func New(cfg Config) (*Box, error) {
	work := new(background)
	work.open, work.stop = context.WithCancel(context.Background())
	return buildBox(cfg, newPool(), work)
}

// With is [New] for a box that is to take b's place, and leaves b as it is. The two share their work in the background,
// and their connections to the servers that both have. To close one closes both.
func (b *Box) With(cfg Config) (*Box, error) { return buildBox(cfg, b.connections.pool, b.background) }

// DropOtherServers closes the connections that earlier boxes have to servers which b lacks, or has other settings
// for. One that is in use is closed when its calls have ended.
func (b *Box) DropOtherServers() { b.connections.dropOthers() }

func buildBox(cfg Config, shared *pool, work *background) (*Box, error) {
	b := &Box{
		plain: &group{kind: kindFuncs}, funcs: cfg.Funcs,
		connections: &connections{servers: cfg.Servers, pool: shared}, background: work,
	}
	for _, server := range slices.Sorted(maps.Keys(cfg.Servers)) {
		if err := checkServer(cfg.Servers[server]); err != nil {
			return nil, fmt.Errorf("MCP server %q: %w", server, err)
		}
		b.groups = append(b.groups, serverGroup(b.connections, server))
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
		g.nameInPython(g.functions)
	}
	var err error
	b.approval, err = b.pick("approval", cfg.Approval)
	return b, err
}

func (b *Box) all() []*group { return append([]*group{b.plain}, b.groups...) }

func (b *Box) addFuncs(funcs []tools.Tool) error {
	groups := map[string]*group{"": b.plain}
	for i, tool := range funcs {
		taken := slices.ContainsFunc(funcs[:i], func(t tools.Tool) bool { return t.Name == tool.Name })
		if taken || !funcName.MatchString(tool.Name) || tool.Call == nil {
			return fmt.Errorf("tool %q: give it a Call, and a name of its own in letters, digits and underscores, as NAME or GROUP.NAME", tool.Name)
		}
		if err := checkNeeds(tool.Needs); err != nil {
			return fmt.Errorf("tool %q: %w", tool.Name, err)
		}
		in, own, grouped := strings.Cut(tool.Name, ".")
		if !grouped {
			in, own = "", tool.Name
		}
		if groups[in] == nil {
			groups[in] = &group{name: name{own: in}, kind: kindFuncs}
			b.groups = append(b.groups, groups[in])
		}
		groups[in].functions = append(groups[in].functions, goFunction(own, tool, false))
	}
	return nil
}

// checkNeeds refuses a key that no context can have, as its tool could then never be called.
func checkNeeds(keys []string) error {
	for _, key := range keys {
		if err := api.CheckContextKey(key); err != nil {
			return fmt.Errorf("needs: %w", err)
		}
	}
	return nil
}

// Funcs returns the Go functions whose calls need no approval, in the order in which they were given.
func (b *Box) Funcs() []tools.Tool {
	return slices.DeleteFunc(slices.Clone(b.funcs), func(tool tools.Tool) bool {
		g, own := b.plain, tool.Name
		if strings.Contains(own, ".") {
			g, own = b.split(own)
		}
		return tool.Approval || b.approval.has(g, find(g.functions, own))
	})
}

// Go does work in the background. Its context ends with ctx until detach is called, and always with the box.
func (b *Box) Go(ctx context.Context, work func(context.Context)) (detach func() bool) {
	own, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	detach = context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	forget := context.AfterFunc(b.open, func() { cancel(errors.New("the worker stopped")) })
	b.working.RLock()
	go func() {
		defer b.working.RUnlock()
		defer cancel(nil)
		defer detach()
		defer forget()
		work(own)
	}()
	return detach
}

// Release closes an owner's connections to MCP servers, in the background. One that is in use is
// closed when its calls have ended.
func (b *Box) Release(owner any) {
	b.connections.retireAll(func(conn *connection) bool { return conn.key.owner == owner })
}

// Close ends the work in the background, and closes the connections that are not in use.
func (b *Box) Close() {
	b.stop()
	b.working.Lock()
	defer b.working.Unlock()
	b.connections.close()
}
