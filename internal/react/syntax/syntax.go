// Package syntax reads what a model writes in a ReAct loop. It is pure.
package syntax

import (
	"encoding/json"
	"regexp"
	"strings"
)

// Turn is what a generation asks for. All empty means neither an action nor an answer.
type Turn struct {
	Answer       string
	Prefix, Line string
}

// Call is a parsed Action line.
type Call struct {
	Name       string
	Args       json.RawMessage
	Positional []json.RawMessage
	Named      map[string]json.RawMessage
}

var (
	marker = regexp.MustCompile(`(?m)^(?:(Action:.*)|Final Answer:(.*))`)
	action = regexp.MustCompile(`^Action:\s*([\w.-]+)\((.*)\)\s*$`)
)

// Parse finds the first action or answer.
func Parse(generation string) Turn {
	m := marker.FindStringSubmatchIndex(generation)
	switch {
	case m == nil:
		return Turn{}
	case m[2] < 0:
		return Turn{Answer: strings.TrimSpace(generation[m[4]:])}
	}
	return Turn{Prefix: generation[max(0, strings.Index(generation[:m[0]], "Thought:")):m[1]], Line: generation[m[0]:m[1]]}
}

// ParseAction reads an Action line.
func ParseAction(line string) (Call, bool) {
	m := action.FindStringSubmatch(line)
	if m == nil {
		return Call{}, false
	}
	call := Call{Name: m[1], Args: json.RawMessage(m[2])}
	if !json.Valid(call.Args) {
		call.Args, _ = json.Marshal(m[2])
	}
	if json.Unmarshal(call.Args, &call.Named) != nil && json.Unmarshal(call.Args, &call.Positional) != nil {
		call.Positional = []json.RawMessage{call.Args}
	}
	return call, true
}

// Trace returns every Action line of a recorded trace, and its final answer.
func Trace(text string) (lines []string, answer string) {
	for _, m := range marker.FindAllStringSubmatch(text, -1) {
		if m[1] == "" {
			return lines, strings.TrimSpace(m[2])
		}
		lines = append(lines, m[1])
	}
	return lines, ""
}

// Settled reports whether more text can no longer change what Parse gives.
func Settled(partial string) bool {
	line := Parse(partial).Line
	return line != "" && strings.Contains(partial, line+"\n")
}
