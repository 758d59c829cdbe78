package schema

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	day   = `\d{4}-\d\d-\d\d`
	clock = `([01]\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)?([Zz]|[+-]([01]\d|2[0-3]):?[0-5]\d)?`
	count = `\d+([.,]\d+)?`
)

// formats replace the validator's own where Pydantic, which most schemas come from, differs from the
// RFCs. Above all, its times need no zone.
var formats = []*jsonschema.Format{
	format("date", day, "write it as 2024-05-31"),
	format("date-time", day+`([Tt _]`+clock+`)?`, "write it as 2024-05-31T14:30:00"),
	format("time", clock, "write it as 14:30:00"),
	format("duration", `[+-]?P((`+count+`[YMWD])+|(`+count+`[YMWD])*T(`+count+`[HMS])+)`, "write it as P1DT2H30M"),
	format("uuid", `(?i)[\da-f]{32}|(urn:uuid:)?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}`, "write it as 8-4-4-4-12 hex digits"),
	format("email", `[^\s@<>(),;:".]+(\.[^\s@<>(),;:".]+)*@[\pL\pM\pN-]+(\.[\pL\pM\pN-]+)+`, "write it as name@example.com"),
}

func format(name, pattern, advice string) *jsonschema.Format {
	whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
	dated := name == "date" || name == "date-time"
	return &jsonschema.Format{Name: name, Validate: func(value any) error {
		text, ok := value.(string)
		if !ok {
			return nil
		}
		if !whole.MatchString(text) {
			return errors.New(advice)
		}
		if dated {
			if date, err := time.Parse(time.DateOnly, text[:len(time.DateOnly)]); err != nil || date.Year() == 0 {
				return errors.New("there is no such day")
			}
		}
		return nil
	}}
}

// patternTimeout bounds one match of a pattern that needs backtracking. A slower one has failed.
const patternTimeout = time.Second

// compilePattern uses Go's engine, which takes linear time, for all that it can express. Lookaheads,
// which Pydantic writes for a Decimal, and back references need the other.
func compilePattern(source string) (jsonschema.Regexp, error) {
	wide := widen(source)
	if linear, err := regexp.Compile(wide); err == nil {
		return &pattern{source, linear.MatchString}, nil
	}
	backtracking, err := regexp2.Compile(wide, regexp2.RE2)
	if err != nil {
		return nil, err
	}
	backtracking.MatchTimeout = patternTimeout
	return &pattern{source, func(text string) bool {
		matched, err := backtracking.MatchString(text)
		return matched && err == nil
	}}, nil
}

type pattern struct {
	source string
	match  func(string) bool
}

func (p *pattern) String() string               { return p.source }
func (p *pattern) MatchString(text string) bool { return p.match(text) }

// classes are what \w and \s mean to Pydantic. To Go they are ASCII.
var classes = map[string]string{`\w`: `\p{L}\p{M}\p{Nd}\p{Pc}`, `\s`: `\p{Z}\v\s`}

func widen(source string) string {
	var out strings.Builder
	inClass := false
	for i := 0; i < len(source); i++ {
		token := source[i : i+1]
		if token == `\` && i+1 < len(source) {
			token = source[i : i+2]
			i++
		}
		switch class, negated := classes[token], classes[strings.ToLower(token)]; {
		case token == "[" || token == "]":
			inClass = token == "["
		case class != "" && inClass:
			token = class
		case class != "":
			token = "[" + class + "]"
		case negated != "" && !inClass:
			token = "[^" + negated + "]"
		}
		out.WriteString(token)
	}
	return out.String()
}
