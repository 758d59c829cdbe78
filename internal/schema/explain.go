package schema

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const (
	maxProblems     = 8
	maxProblemRunes = 300
	maxPathRunes    = 100
)

var english = message.NewPrinter(language.English)

// forModel turns the validator's tree of errors into a line that a model can act on.
func forModel(err error) error {
	if mismatch, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New("the JSON does not match the schema: " + explain(mismatch))
	}
	return err
}

func explain(mismatch *jsonschema.ValidationError) string {
	all := problems(mismatch)
	// The validator walks maps, in no order.
	slices.SortStableFunc(all, func(a, b *jsonschema.ValidationError) int {
		return slices.CompareFunc(a.InstanceLocation, b.InstanceLocation, compareSteps)
	})
	var lines []string
	for _, problem := range all[:min(len(all), maxProblems)] {
		lines = append(lines, shorten(path(problem.InstanceLocation), maxPathRunes)+": "+
			shorten(describe(problem.ErrorKind), maxProblemRunes))
	}
	if len(all) > maxProblems {
		lines = append(lines, fmt.Sprintf("and %d more", len(all)-maxProblems))
	}
	return strings.Join(slices.Compact(lines), "; ")
}

// compareSteps puts indexes in their order as numbers.
func compareSteps(a, b string) int {
	if isIndex(a) && isIndex(b) {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	}
	return cmp.Compare(a, b)
}

func isIndex(step string) bool { return step != "" && strings.Trim(step, "0123456789") == "" }

// problems returns the leaves of the tree that are worth telling.
func problems(err *jsonschema.ValidationError) []*jsonschema.ValidationError {
	if len(err.Causes) == 0 {
		return []*jsonschema.ValidationError{err}
	}
	switch err.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		return nearest(err)
	case *kind.Contains, *kind.MinContains, *kind.PropertyNames:
		return []*jsonschema.ValidationError{err}
	}
	var all []*jsonschema.ValidationError
	for _, cause := range err.Causes {
		all = append(all, problems(cause)...)
	}
	return all
}

// nearest returns the problems of the choice that the value came closest to. If the value has the
// type of none, it returns one problem that lists their types.
func nearest(choice *jsonschema.ValidationError) []*jsonschema.ValidationError {
	var best []*jsonschema.ValidationError
	var types kind.Type
	for _, cause := range choice.Causes {
		found := problems(cause)
		wrong, ok := found[0].ErrorKind.(*kind.Type)
		if ok && len(found[0].InstanceLocation) == len(choice.InstanceLocation) {
			types.Got = wrong.Got
			types.Want = append(types.Want, wrong.Want...)
		} else if best == nil || distance(found) < distance(best) {
			best = found
		}
	}
	if best != nil {
		return best
	}
	types.Want = slices.Compact(types.Want)
	return []*jsonschema.ValidationError{{InstanceLocation: choice.InstanceLocation, ErrorKind: &types}}
}

// distance weighs a wrong constant heavily, since that is how a tagged union names its choices.
func distance(found []*jsonschema.ValidationError) int {
	const wrongTag = 100
	total := len(found)
	for _, problem := range found {
		if _, ok := problem.ErrorKind.(*kind.Const); ok {
			total += wrongTag
		}
	}
	return total
}

func describe(problem jsonschema.ErrorKind) string {
	switch problem := problem.(type) {
	case *kind.FalseSchema:
		return "no value is allowed here"
	case *kind.Not:
		return "this value is ruled out"
	case *kind.AdditionalProperties:
		slices.Sort(problem.Properties)
	// The validator's own words for these would write 2000 as "2,000", which is not JSON.
	case *kind.Minimum:
		return "must be at least " + number(problem.Want)
	case *kind.Maximum:
		return "must be at most " + number(problem.Want)
	case *kind.ExclusiveMinimum:
		return "must be more than " + number(problem.Want)
	case *kind.ExclusiveMaximum:
		return "must be less than " + number(problem.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + number(problem.Want)
	case *kind.Pattern:
		return fmt.Sprintf("%q does not match the pattern %s", shorten(problem.Got, 40), problem.Want)
	}
	return problem.LocalizedString(english)
}

func number(n *big.Rat) string {
	digits, _ := n.FloatPrec() // It was written in decimal, so it is exact.
	return n.FloatString(digits)
}

// path writes a place as in $.items[2].name.
func path(steps []string) string {
	var out strings.Builder
	out.WriteString("$")
	for _, step := range steps {
		switch {
		case isIndex(step):
			out.WriteString("[" + step + "]")
		case step == "" || strings.ContainsAny(step, ".[] \n"):
			out.WriteString("[" + strconv.Quote(step) + "]")
		default:
			out.WriteString("." + step)
		}
	}
	return out.String()
}

// shorten cuts out the middle, since a message often ends with what was wanted.
func shorten(text string, limit int) string {
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	return string(runes[:limit/2]) + "…" + string(runes[len(runes)-limit/2:])
}
