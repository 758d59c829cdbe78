package schema

import (
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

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
