package syntax

import (
	"encoding/json"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// A value is a literal as JSON. An array keeps its items, and an object its keys as well.
type value struct {
	json  json.RawMessage
	keys  []string
	items []value
}

func (v value) isObject() bool { return v.json[0] == '{' }
func (v value) isArray() bool  { return v.json[0] == '[' }

// key is what json.dumps makes of a dict's key: a string as it is, and else its JSON.
func (v value) key() string {
	var text string
	if v.json[0] != '"' || json.Unmarshal(v.json, &text) != nil {
		return string(v.json)
	}
	return text
}

func (v value) positional() []json.RawMessage {
	var items []json.RawMessage
	for _, item := range v.items {
		items = append(items, item.json)
	}
	return items
}

func (v value) named() map[string]json.RawMessage {
	if len(v.keys) == 0 {
		return nil
	}
	named := make(map[string]json.RawMessage, len(v.keys))
	for i, key := range v.keys {
		named[key] = v.items[i].json
	}
	return named
}

func str(text string) value { return value{json: plainjson.AppendString(nil, text)} }

func array(items []value) value {
	out := []byte{'['}
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item.json...)
	}
	return value{json: append(out, ']'), items: items}
}

// set keeps the first of equal items, in the order written.
func set(items []value) value {
	var distinct []value
	seen := map[string]bool{}
	for _, item := range items {
		if !seen[string(item.json)] {
			seen[string(item.json)] = true
			distinct = append(distinct, item)
		}
	}
	return array(distinct)
}

// object gives a repeated key its first place and its last value, as Python does.
func object(keys []string, items []value) value {
	var v value
	places := map[string]int{}
	for i, key := range keys {
		if place, ok := places[key]; ok {
			v.items[place] = items[i]
			continue
		}
		places[key] = len(v.keys)
		v.keys, v.items = append(v.keys, key), append(v.items, items[i])
	}
	out := []byte{'{'}
	for i, key := range v.keys {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, str(key).json...), ':'), v.items[i].json...)
	}
	return value{json: append(out, '}'), keys: v.keys, items: v.items}
}
