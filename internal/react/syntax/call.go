package syntax

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A Call is a tool's name and arguments.
type Call struct {
	Name string
	// Args is the arguments as a step shows them. It is an object for a dict or key=value pairs, in
	// the order written. It is an array for a list, a tuple, a set, several values or none; keywords
	// after values are an object at its end. Otherwise it is the one value.
	Args json.RawMessage
	// Positional and Named hold the same arguments, ready to bind. Each is nil if it would be empty.
	Positional []json.RawMessage
	Named      map[string]json.RawMessage
}

// keyword is the "top_k =" of an argument.
var keyword = regexp.MustCompile(`^([\pL_][\pL\pN_]*)[ \t]*=[ \t]*`)

// ParseAction reads an Action line, label and all. It reports false if the line holds no call.
// Arguments never fail: text that is no literal is one string.
func ParseAction(line string) (Call, bool) {
	s := &scanner{text: strings.ToValidUTF8(line, "\ufffd")}
	m := s.advance()
	if m.kind != actionLabel {
		return Call{}, false
	}
	a := s.action(m)
	if a.name == "" {
		return Call{}, false
	}
	call := parseArguments(strings.Trim(a.arguments, " \t`"))
	call.Name = a.name
	return call, true
}

func parseArguments(text string) Call {
	lead, keywords := splitKeywords(text)
	values, comma, ok := parseLiterals(lead)
	if !ok {
		values, comma = []value{plain(lead)}, false
	}
	positional := array(values)
	switch {
	case len(keywords.items) > 0 && len(values) > 0:
		return Call{Args: array(append(values, keywords)).json, Positional: positional.positional(), Named: keywords.named()}
	case len(keywords.items) > 0:
		return Call{Args: keywords.json, Named: keywords.named()}
	case len(values) == 1 && values[0].isObject():
		return Call{Args: values[0].json, Named: values[0].named()}
	case len(values) != 1 || comma:
		return Call{Args: positional.json, Positional: positional.positional()}
	case values[0].isArray():
		return Call{Args: values[0].json, Positional: values[0].positional()}
	}
	return Call{Args: values[0].json, Positional: positional.positional()}
}

// splitKeywords returns the text before the first keyword, and the keywords as an object. It cuts
// only at a comma that a keyword follows, so a value that is no literal may hold commas of its own.
func splitKeywords(text string) (lead string, keywords value) {
	var names, pieces []string
	s, r := scanner{text: text}, newReader(text)
	start, depth := 0, 0
	cutIfKeyword := func() {
		end := r.pos
		r.space()
		if m := keyword.FindStringSubmatch(r.rest()); m != nil && !strings.HasPrefix(r.rest()[len(m[0]):], "=") {
			r.pos += len(m[0])
			names = append(names, m[1])
			pieces = append(pieces, text[start:end])
			start = r.pos
		}
	}
	cutIfKeyword()
	for r.pos < len(text) {
		if end := s.passString(r.pos); end > r.pos {
			r.pos = end
			continue
		}
		c, width := utf8.DecodeRuneInString(r.rest())
		r.pos += width
		switch c {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',', '，':
			if depth == 0 {
				cutIfKeyword()
			}
		}
	}
	pieces = append(pieces, text[start:])

	values := make([]value, len(names))
	for i, piece := range pieces[1:] {
		if literals, _, ok := parseLiterals(piece); ok && len(literals) == 1 {
			values[i] = literals[0]
		} else {
			values[i] = plain(piece)
		}
	}
	return pieces[0], object(names, values)
}

// plain makes a string of text that is no literal, without the comma that parts it from the next.
func plain(text string) value { return str(strings.TrimSpace(strings.TrimRight(text, blanks+",，"))) }
