// Package placeholder finds and replaces the names in braces in a prompt. prompt.Fill describes the syntax.
// It looks no prompt up.
package placeholder

import (
	"iter"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// identifier is a name as Unicode, and so Python, has it.
const identifier = `[\pL\p{Nl}_][\pL\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*`

// A grammar finds names in braces. The first group of braces is a placeholder's name, and the second an
// escaped one. A name that is not required is a placeholder only if there is such a variable.
type grammar struct{ braces, required *regexp.Regexp }

var (
	single = grammar{regexp.MustCompile(`\{(?:([^{}\n]+)|\{([^{}\n]+)\})\}`), regexp.MustCompile(`^` + identifier + `$`)}
	double = grammar{regexp.MustCompile(`\{\{\s*([^{}\n]+?)\s*\}\}`), regexp.MustCompile(`^` + identifier + `(?:\.` + identifier + `)*$`)}
)

// Required returns the names that [Fill] needs values for, each once, in order of first use.
func Required(text string, syntax api.Syntax) []string {
	return names(text, syntax, func(b braced) bool { return b.required })
}

// Optional returns the other names in braces, such as "First Name". [Fill] replaces those
// that it has a value for, and leaves the rest, which may be an example of JSON.
func Optional(text string, syntax api.Syntax) []string {
	return names(text, syntax, func(b braced) bool { return !b.required && b.name == strings.TrimSpace(b.name) })
}

func names(text string, syntax api.Syntax, wanted func(braced) bool) (found []string) {
	seen := map[string]bool{}
	for b := range scan(text, syntax) {
		if !b.escaped && !seen[b.name] && wanted(b) {
			seen[b.name] = true
			found = append(found, b.name)
		}
	}
	return found
}

// Missing returns the required names that have no value, each once, in order of first use.
func Missing(text string, syntax api.Syntax, values map[string]string) []string {
	return names(text, syntax, func(b braced) bool {
		_, given := values[b.name]
		return b.required && !given
	})
}

// Fill replaces each placeholder with its value, in one pass. One that is [Missing] becomes empty.
func Fill(text string, syntax api.Syntax, values map[string]string) string {
	var out strings.Builder
	done := 0
	for b := range scan(text, syntax) {
		value, given := values[b.name]
		if !given && !b.required {
			continue
		}
		if b.escaped {
			value = "{" + b.name + "}"
		}
		out.WriteString(text[done:b.start])
		out.WriteString(value)
		done = b.end
	}
	return out.String() + text[done:]
}

// braced is a name in braces, and where they stand in a text.
type braced struct {
	name              string
	start, end        int
	required, escaped bool
}

func scan(text string, syntax api.Syntax) iter.Seq[braced] {
	g := single
	if syntax == api.SyntaxMLflow {
		g = double
	}
	return func(yield func(braced) bool) {
		for _, at := range g.braces.FindAllStringSubmatchIndex(text, -1) {
			b := braced{start: at[0], end: at[1], escaped: at[2] < 0}
			if b.escaped {
				b.name = text[at[4]:at[5]]
			} else {
				b.name = text[at[2]:at[3]]
			}
			b.required = g.required.MatchString(b.name)
			if !yield(b) {
				return
			}
		}
	}
}
