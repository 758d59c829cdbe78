package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxCandidates is how many of a reply's values are tried, the likeliest first.
const maxCandidates = 1000

var (
	errNoJSON    = errors.New("the reply holds no JSON: answer with one JSON value that matches the schema")
	errNoScalar  = errors.New("the reply is not one JSON value: answer with the value alone, in double quotes if it is a string")
	errRepeating = errors.New("the reply repeats the schema: answer with a value that matches it")
)

// Read returns the JSON value in a model's reply, valid and compact, but otherwise as written. Its
// error is for the model to read: one line of at most about 3,000 characters.
//
// Only an outermost value outside <think> counts. Of several that are valid, one on lines of its own
// beats one in a sentence, and then the last wins.
func (s *Schema) Read(reply string) (string, error) {
	candidates := s.candidates(strings.Trim(strings.ToValidUTF8(reply, "\ufffd"), space+"\ufeff"))
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.standing, a.standing) })

	answer, err := s.choose(candidates[:min(len(candidates), maxCandidates)])
	if err != nil {
		return "", worded(err)
	}
	return compact(answer)
}

func (s *Schema) candidates(reply string) []candidate {
	if json.Valid([]byte(reply)) {
		return []candidate{{reply, ownLine}}
	}
	found := scan(reply, s.scalar)
	if len(found) > 0 || s.scalar {
		return found
	}
	// A schema may allow a scalar, such as null, without asking for one.
	return slices.DeleteFunc(scan(reply, true), func(c candidate) bool { return c.standing != ownLine })
}

type failure struct {
	candidate
	err error
}

// choose takes the first valid candidate, unless one before it was a failed try at the same answer:
// then the valid one is only an example or a draft.
func (s *Schema) choose(candidates []candidate) (string, error) {
	var failures []failure
	none := errNoJSON
	if s.scalar {
		none = errNoScalar
	}
	for _, c := range candidates {
		if isScalar(c.text) && c.standing != ownLine && !onlyScalar(c, candidates) {
			continue
		}
		value, err := decode(c.text)
		if err == nil && s.echoes(value) {
			none = errRepeating
			continue
		}
		if err == nil {
			err = s.compiled.Validate(value)
		}
		if err != nil {
			if c.standing != aside {
				failures = append(failures, failure{c, err})
			}
			continue
		}
		for _, failed := range failures {
			if c.standing == aside || resembles(failed.text, c.text, value) {
				return "", failed.err
			}
		}
		return c.text, nil
	}
	if len(failures) == 0 {
		return "", none
	}
	// The longest is the likeliest to have been meant as the answer.
	return "", slices.MaxFunc(failures, func(a, b failure) int {
		return cmp.Or(cmp.Compare(a.standing, b.standing), cmp.Compare(len(a.text), len(b.text)))
	}).err
}

// onlyScalar reports whether a scalar in a sentence is safe to take: it ends its line, and the
// reply has no other of its type, as "4 out of 5" has.
func onlyScalar(c candidate, all []candidate) bool {
	return c.standing == inline && !slices.ContainsFunc(all, func(other candidate) bool {
		return other.text != c.text && typeOf(other.text) == typeOf(c.text)
	})
}

// typeOf is the same for any two values of one JSON type.
func typeOf(text string) byte {
	switch c := text[0]; {
	case c == 'f':
		return 't'
	case c == '-', '0' <= c && c <= '9':
		return '0'
	default:
		return c
	}
}

// resembles reports whether failed has the type of a valid value and, for an object, one of its keys.
func resembles(failed, valid string, value any) bool {
	if typeOf(failed) != typeOf(valid) {
		return false
	}
	object, _ := value.(map[string]any)
	const enough = 20 // More keys would make a long reply slow.
	keys := slices.Sorted(maps.Keys(object))
	return len(keys) == 0 || slices.ContainsFunc(keys[:min(len(keys), enough)], func(key string) bool {
		return strings.Contains(failed, `"`+key+`"`) || strings.Contains(failed, `'`+key+`'`)
	})
}

// echoes reports whether value is the schema said back, which a lax schema would accept.
func (s *Schema) echoes(value any) bool {
	said, _ := value.(map[string]any)
	own, _ := s.document.(map[string]any)
	if own["properties"] != nil {
		return reflect.DeepEqual(said["properties"], own["properties"])
	}
	return len(own) > 0 && reflect.DeepEqual(said, own)
}
