package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/text/keyname"
)

// fields says how to read each key of an object.
type fields map[string]func(json.RawMessage) error

// read reads an object strictly: an unknown key or a bad value is an error that names the key. A null stands for
// a key that is absent.
func (f fields) read(data []byte, want string) error {
	return f.readSpelt(data, want, func(key string) string { return key })
}

// readFolded is read for what people keep in files, where a key may be spelt in any case.
func (f fields) readFolded(data []byte, want string) error {
	return f.readSpelt(data, want, keyname.Fold)
}

func (f fields) readSpelt(data []byte, want string, spell func(string) string) error {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil {
		return mismatch(data, want)
	}
	seen := map[string]string{}
	for _, written := range sortedKeys(object) {
		key, known := f.find(written, spell)
		if !known {
			return fmt.Errorf("unknown key %.60q: the keys are %s", written, strings.Join(sortedKeys(f), ", "))
		}
		if other, twice := seen[key]; twice {
			return fmt.Errorf("%.60q and %.60q are the same key: keep one of them", other, written)
		}
		seen[key] = written
		if value := object[written]; !isNull(value) {
			if err := f[key](value); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
}

func (f fields) find(written string, spell func(string) string) (string, bool) {
	if f[written] != nil {
		return written, true
	}
	for key := range f {
		if spell(key) == spell(written) {
			return key, true
		}
	}
	return "", false
}

func isNull(value json.RawMessage) bool { return bytes.Equal(value, []byte("null")) }

func mismatch(value []byte, want string) error { return fmt.Errorf("got %.60s, want %s", value, want) }

// nested reads a value whose own errors say enough.
func nested(field any) func(json.RawMessage) error {
	return func(value json.RawMessage) error { return json.Unmarshal(value, field) }
}

// text reads a string. It also takes a number, because YAML makes one of a name such as 2024.
func text(field *string) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		if json.Unmarshal(value, field) == nil {
			return nil
		}
		if bytes.ContainsAny(value[:1], "{[") {
			return mismatch(value, "a string: in YAML, put quotes around text that starts with a brace or a bracket")
		}
		*field = string(value)
		return nil
	}
}

// loose reads a number or a boolean. It also takes one in quotes, as a spreadsheet or a form would give it.
func loose[T any](field *T, want string) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		bare := value
		if unquoted, err := strconv.Unquote(string(value)); err == nil {
			bare = []byte(strings.ToLower(unquoted))
		}
		if json.Unmarshal(bytes.TrimSuffix(bare, []byte(".0")), field) != nil {
			return mismatch(value, want)
		}
		return nil
	}
}

// names reads a list, or one comma-separated string. An empty list is not nil.
func names(field *[]string) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		var items []string
		if value[0] == '[' {
			if err := each(&items, text)(value); err != nil {
				return err
			}
		} else {
			var joined string
			if text(&joined)(value) != nil {
				return mismatch(value, "a list of names")
			}
			if strings.TrimSpace(joined) == "" {
				return nil
			}
			items = strings.Split(joined, ",")
		}
		*field = []string{}
		for _, item := range items {
			if name := strings.TrimSpace(item); name != "" {
				*field = append(*field, name)
			}
		}
		return nil
	}
}

// each reads a list, and says which item is bad.
func each[T any](field *[]T, reader func(*T) func(json.RawMessage) error) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		var items []json.RawMessage
		if json.Unmarshal(value, &items) != nil {
			return mismatch(value, "a list")
		}
		*field = make([]T, len(items))
		for i, item := range items {
			if err := reader(&(*field)[i])(item); err != nil {
				return fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return nil
	}
}

func objects[T any](field *[]T) func(json.RawMessage) error {
	return each(field, func(item *T) func(json.RawMessage) error { return nested(item) })
}

// into reads a value of the field's own type, and says what it wants if it cannot.
func into[T any](field *T, want string) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		if json.Unmarshal(value, field) != nil {
			return mismatch(value, want)
		}
		return nil
	}
}

// positive reads a number above zero. It refuses an explicit zero, which would otherwise pass for "use the default".
func positive[T int | int64 | float64 | Duration](field *T, want string) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		if json.Unmarshal(value, field) != nil || *field <= 0 {
			return mismatch(value, want)
		}
		return nil
	}
}

// count is [positive] for a file, where the number may be in quotes.
func count(field *int) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		if loose(field, wantCount)(value) != nil || *field <= 0 {
			return mismatch(value, wantCount)
		}
		return nil
	}
}

const (
	wantCount   = "a whole number above zero"
	wantInteger = "a whole number"
	wantNumber  = "a number"
	wantBool    = "true or false"
)

// schema reads a JSON Schema. It keeps the order of keys, which is the order in which a model is made to write them.
func schema(field *json.RawMessage) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		var compact bytes.Buffer
		if json.Compact(&compact, value) != nil || compact.Bytes()[0] != '{' {
			return mismatch(value, `a JSON Schema such as {"type": "object"}`)
		}
		*field = compact.Bytes()
		return nil
	}
}
