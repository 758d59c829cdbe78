package toolbox

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

var pythonKeywords = strings.Fields(`False None True and as assert async await break class continue def del elif
	else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`)

// A place is where in Python a name stands.
type place struct {
	reserved []string
	// public means that a name may not start with an underscore, as the kernel leaves those to Python.
	public bool
}

var (
	topLevel  = place{reserved: []string{"Error", "Handle", "Unknown", "help"}, public: true} // tools.NAME
	attribute = place{public: true}                                                           // tools.crm.NAME
	keyword   = place{}                                                                       // lookup(NAME=7)
)

// spell gives each name a Python identifier that no other has. A name that is one already keeps it.
func spell(names []*name, at place) {
	taken := map[string]bool{}
	for _, n := range names {
		if at.identifier(n.own) == n.own {
			n.python = n.own
			taken[n.own] = true
		}
	}
	for _, n := range names {
		if n.python == "" {
			n.python = at.identifier(n.own)
			for taken[n.python] {
				n.python += "_"
			}
			taken[n.python] = true
		}
	}
}

func (at place) identifier(own string) string {
	id := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '_'
	}, norm.NFKC.String(own)) // as Python reads its source
	if at.public {
		id = strings.TrimLeft(id, "_")
	}
	id = cmp.Or(id, "unnamed")
	switch {
	case unicode.IsDigit([]rune(id)[0]):
		return "n" + id
	case slices.Contains(pythonKeywords, id), slices.Contains(at.reserved, id):
		return id + "_"
	}
	return id
}

// find returns the function with that name, in either spelling, or nil.
func find(functions []*function, spelling string) *function {
	if i := slices.IndexFunc(functions, func(f *function) bool { return f.is(spelling) }); i >= 0 {
		return functions[i]
	}
	return nil
}

// split reads "GROUP", "GROUP.FUNCTION" or "GROUP/FUNCTION". Either part may itself hold a dot, so
// the longest name of a group wins. The group is nil if there is none.
func (b *Box) split(text string) (_ *group, function string) {
	for end := len(text); end > 0; end = strings.LastIndexAny(text[:end], "./") {
		if i := slices.IndexFunc(b.groups, func(g *group) bool { return g.is(text[:end]) }); i >= 0 && end != len(text)-1 {
			function = text[min(end+1, len(text)):]
			if b.groups[i].kind == kindService {
				function = strings.ToLower(function)
			}
			return b.groups[i], function
		}
	}
	return nil, ""
}

// maxListed is how many names an error offers.
const maxListed = 50

func list(names []string) string {
	if len(names) > maxListed {
		names = append(names[:maxListed:maxListed], "…")
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func pythonNames(functions []*function) (names []string) {
	for _, f := range functions {
		names = append(names, f.python)
	}
	return names
}
