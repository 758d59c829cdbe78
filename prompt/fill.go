package prompt

import (
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// identifier is a name as Unicode, and so Python, has it.
const identifier = `[\pL\p{Nl}_][\pL\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*`

// In both patterns the one group is a placeholder's name. A match without it is an escape.
var (
	single = regexp.MustCompile(`\{(?:\{` + identifier + `\}|(` + identifier + `))\}`)
	double = regexp.MustCompile(`\{\{\s*(` + identifier + `(?:\.` + identifier + `)*)\s*\}\}`)
)

// Placeholders returns the names that [Fill] needs values for, each once, in order of first use.
func Placeholders(text string, syntax api.Syntax) []string {
	_, names := fill(text, syntax, nil)
	return names
}

// Fill replaces each placeholder with its value, in one pass, so a value is never read as a
// template. Its error names every placeholder that has no value, and wraps [ErrInvalid].
//
// A placeholder is {name}, and {{name}} gives a literal {name}. In [api.SyntaxMLflow] it is {{name}},
// with spaces allowed inside and dots in the name. All other braces stay as they are.
func Fill(text string, syntax api.Syntax, values map[string]string) (string, error) {
	filled, missing := fill(text, syntax, values)
	switch len(missing) {
	case 0:
		return filled, nil
	case 1:
		return "", Invalidf("the variable %s has no value", missing[0])
	default:
		return "", Invalidf("the variables %s have no values", strings.Join(missing, ", "))
	}
}

func fill(text string, syntax api.Syntax, values map[string]string) (filled string, missing []string) {
	pattern := single
	if syntax == api.SyntaxMLflow {
		pattern = double
	}
	var out strings.Builder
	missed := map[string]bool{}
	for {
		at := pattern.FindStringSubmatchIndex(text)
		if at == nil {
			return out.String() + text, missing
		}
		out.WriteString(text[:at[0]])
		if at[2] < 0 {
			out.WriteString(text[at[0]+1 : at[1]-1])
		} else {
			name := text[at[2]:at[3]]
			value, given := values[name]
			if !given && !missed[name] {
				missed[name], missing = true, append(missing, name)
			}
			out.WriteString(value)
		}
		text = text[at[1]:]
	}
}
