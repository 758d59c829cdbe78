package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxContextBytes is the most that a context's keys and values may hold together. Each message stores a copy.
const maxContextBytes = 16 << 10

var (
	contextKey = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,99}$`)
	plainValue = regexp.MustCompile(`^[\w@.:/+-]+$`)
)

// Context says whom a turn or a run is for, as in {"customer": "ana"}. Tools get it from the worker, and the model
// and its cells can neither read nor change it. In JSON it is an object of strings. Make one with [NewContext]:
// two that have the same keys and values are then equal.
//
// The zero value means that none is given, which leaves a session with the one that it has.
type Context string

// NoContext is given, and has no keys. So it takes a session's context away.
const NoContext Context = "{}"

// NewContext returns the context with these keys and values. A nil map gives the zero value.
func NewContext(values map[string]string) Context {
	if values == nil {
		return ""
	}
	data, _ := json.Marshal(values) // Any string can be marshalled.
	return Context(data)
}

// Values returns a new map of the keys and values.
func (c Context) Values() map[string]string {
	values := map[string]string{}
	_ = json.Unmarshal([]byte(c), &values) // Validate refuses what this cannot read.
	return values
}

// IsEmpty reports whether the context has no keys.
func (c Context) IsEmpty() bool { return c == "" || c == NoContext }

// Equal reports whether two contexts have the same keys and values.
func (c Context) Equal(other Context) bool { return maps.Equal(c.Values(), other.Values()) }

// String writes the context on one line, as in customer=ana name="Ana Díaz".
func (c Context) String() string {
	var pairs []string
	values := c.Values()
	for _, key := range sortedKeys(values) {
		value := values[key]
		if !plainValue.MatchString(value) {
			value = strconv.Quote(value)
		}
		pairs = append(pairs, key+"="+value)
	}
	return strings.Join(pairs, " ")
}

// MarshalJSON writes the object.
func (c Context) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(c, "null")), nil }

// UnmarshalJSON reads an object of strings. Its errors quote no value.
func (c *Context) UnmarshalJSON(data []byte) error {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil {
		return fmt.Errorf("want an object of strings, such as %s", `{"customer": "ana"}`)
	}
	if object == nil {
		return nil
	}
	values := map[string]string{}
	for _, key := range sortedKeys(object) {
		var value string
		if isNull(object[key]) || json.Unmarshal(object[key], &value) != nil {
			return fmt.Errorf("%.60q: want a string: put its value in quotes", key)
		}
		values[key] = value
	}
	*c = NewContext(values)
	return nil
}

// Validate reports the first key or value that cannot be used. Its errors start with "context", and quote no value.
func (c Context) Validate() error {
	if c == "" {
		return nil
	}
	if err := new(Context).UnmarshalJSON([]byte(c)); err != nil {
		return fmt.Errorf("context: %w", err)
	}
	size, values := 0, c.Values()
	for _, key := range sortedKeys(values) {
		if err := CheckContextKey(key); err != nil {
			return fmt.Errorf("context: %w", err)
		}
		// JSON puts this character for each byte that is not UTF-8, so two customers could become one.
		if strings.ContainsRune(values[key], utf8.RuneError) {
			return fmt.Errorf("context: the value of %s is not valid UTF-8: convert it", key)
		}
		size += len(key) + len(values[key])
	}
	if size > maxContextBytes {
		return fmt.Errorf("context: %d bytes is over the limit of %d: give ids, and have the tools look up the rest", size, maxContextBytes)
	}
	return nil
}

// CheckContextKey refuses a key that no [Context] can have.
func CheckContextKey(key string) error {
	if !contextKey.MatchString(key) {
		return fmt.Errorf("%.60q cannot be a key: use up to 100 ASCII letters, digits, underscores, hyphens and dots, and start with a letter", key)
	}
	return nil
}

func sortedKeys[V any](values map[string]V) []string {
	//workflowcheck:ignore The map's own order does not outlast the sort.
	return slices.Sorted(maps.Keys(values))
}
