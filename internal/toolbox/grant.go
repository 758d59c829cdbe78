package toolbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
)

// Grant is what one profile may use. Each name is "NAME", "NAME/FUNCTION" or "NAME.FUNCTION". A
// service's functions are its methods.
type Grant struct {
	Tools []string
	// Approval names those whose calls wait for a person. It grants nothing.
	Approval []string
	// AllFuncs grants every Go function, for sessions with no profile.
	AllFuncs bool
	// Program has more functions, if a program has defined the profile.
	Program *Program
}

// Check reports a name that the worker does not have, as a [*job.InputError]. It connects to
// nothing, so the functions of an MCP server are left to [Box.Describe] and [Box.Prepare].
func (b *Box) Check(grant Grant) error {
	_, err := b.read(grant)
	return err
}

// A selection is what one list of a grant names.
type selection struct {
	key string // of the list, in a profile
	// functions holds "" for all of a group.
	functions map[*group][]string
}

func (s selection) has(g *group, f *function) bool {
	return slices.ContainsFunc(s.functions[g], func(named string) bool { return named == "" || f.is(named) })
}

// verify reports a name that is none of a group's functions.
func (s selection) verify(g *group, functions []*function) error {
	for _, named := range s.functions[g] {
		if named != "" && find(functions, named) == nil {
			return &job.InputError{Key: s.key, Problem: fmt.Sprintf("%s is %s with no function %q: choose from %s",
				g.own, g.kind, named, list(pythonNames(functions)))}
		}
	}
	return nil
}

// AllowsWithoutApproval reports whether a grant has "server" or "server/tool", and wants no approval for it. It
// connects to nothing, so it says no if the grant wants approval for any of the server's tools.
func (b *Box) AllowsWithoutApproval(grant Grant, name string) bool {
	r, err := b.read(grant)
	g, function := b.split(name)
	granted := r.tools.functions[g]
	return err == nil && len(r.approval.functions[g]) == 0 && (slices.Contains(granted, "") || slices.Contains(granted, function))
}

// rights are a grant whose names have been looked up. Always is what needs approval under any grant.
type rights struct {
	tools, approval, always selection
	program                 *Program
}

func (b *Box) read(grant Grant) (rights, error) {
	tools, err := b.pick("tools", grant.Tools)
	if err != nil {
		return rights{}, err
	}
	for _, g := range b.all() {
		if grant.AllFuncs && g.kind == kindFuncs {
			tools.functions[g] = append(tools.functions[g], "")
		}
	}
	approval, err := b.pick("approval", grant.Approval)
	return rights{tools: tools, approval: approval, always: b.approval, program: grant.Program}, err
}

// pick looks up the names of one list of a grant. The key names that list in an error.
func (b *Box) pick(key string, names []string) (selection, error) {
	s := selection{key, map[*group][]string{}}
	for _, named := range names {
		named = strings.TrimSpace(named)
		plain := find(b.plain.functions, named) != nil
		if plain {
			s.functions[b.plain] = append(s.functions[b.plain], named)
		}
		g, function := b.split(named)
		switch {
		case g != nil:
			s.functions[g] = append(s.functions[g], function)
		case !plain:
			return s, &job.InputError{Key: key, Problem: fmt.Sprintf(
				"the worker has no tool %q (it has: %s): correct the name, or add it to the config file under mcp or http", named, list(b.known()))}
		}
		if g != nil && g.listing == nil {
			if err := s.verify(g, g.functions); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

func (b *Box) known() []string {
	names := pythonNames(b.plain.functions)
	for _, g := range b.groups {
		names = append(names, g.own)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// granted returns those of a group's functions that may be called. A name that matches nothing
// closes the whole group: it may be a misspelling of one that was meant to need approval.
func (r rights) granted(ctx context.Context, g *group) ([]*function, error) {
	if len(r.tools.functions[g]) == 0 {
		return nil, nil
	}
	functions, err := g.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range []selection{r.tools, r.approval, r.always} {
		if err := s.verify(g, functions); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(functions), func(f *function) bool { return !r.tools.has(g, f) }), nil
}

func (r rights) needsApproval(g *group, f *function) bool {
	return f.approval || r.approval.has(g, f) || r.always.has(g, f)
}
