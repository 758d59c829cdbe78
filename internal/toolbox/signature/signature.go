// Package signature reads a tool's JSON Schema as the parameters of a Python function, and binds a
// call's arguments to them. Cells, chains and ReAct loops share it. It may not call a tool.
package signature

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// Parameter is a property of a tool's schema.
type Parameter struct {
	Name     string `json:"-"`
	Required bool   `json:"-"`
	// KeepsNull makes null a value of an optional parameter. Otherwise it stands for none.
	KeepsNull bool `json:"-"`
	// Type is a string, or a list of them.
	Type    json.RawMessage `json:"type"`
	Default json.RawMessage `json:"default"`
}

func (p Parameter) takes(kind string) bool { return bytes.Contains(p.Type, []byte(`"`+kind+`"`)) }

// Parameters returns those of an object's schema in its order, or as many as can be read.
func Parameters(objectSchema json.RawMessage) (all []Parameter) {
	var object struct {
		Properties json.RawMessage `json:"properties"`
		Required   []string        `json:"required"`
	}
	if json.Unmarshal(objectSchema, &object) != nil {
		return nil
	}
	properties := json.NewDecoder(bytes.NewReader(object.Properties))
	if _, err := properties.Token(); err != nil { // the opening brace
		return nil
	}
	for properties.More() {
		key, err := properties.Token()
		if err != nil {
			break
		}
		var p Parameter
		_ = properties.Decode(&p) // A schema may be just true.
		p.Name = fmt.Sprint(key)
		p.Required = slices.Contains(object.Required, p.Name)
		all = append(all, p)
	}
	return all
}

// Signature is how a tool is called.
type Signature struct {
	// Written is what the model was shown. Errors repeat it.
	Written string
	// Parameters are in the order of positional arguments.
	Parameters []Parameter
	Schema     json.RawMessage
}

// Bind makes of a call's arguments the object that its tool takes, and checks that against the schema.
func (s Signature) Bind(positional []json.RawMessage, named map[string]json.RawMessage) (json.RawMessage, error) {
	if len(positional) > len(s.Parameters) {
		return nil, fmt.Errorf("%d arguments are too many for %s", len(positional), s.Written)
	}
	arguments := map[string]json.RawMessage{}
	maps.Copy(arguments, named)
	for i, p := range s.Parameters {
		if i < len(positional) {
			if arguments[p.Name] != nil {
				return nil, fmt.Errorf("%s is given twice", p.Name)
			}
			arguments[p.Name] = positional[i]
		}
		switch value := arguments[p.Name]; {
		case value == nil && p.Required:
			return nil, fmt.Errorf("%s is missing: call %s", p.Name, s.Written)
		case value == nil, string(value) == "null" && !p.Required && !p.KeepsNull:
			delete(arguments, p.Name)
		default:
			arguments[p.Name] = p.coerce(value)
		}
	}
	object, err := plainjson.Marshal(arguments) // A person may have to read it.
	if err != nil {
		return nil, err
	}
	if compiled, err := schema.Compile(s.Schema); err == nil { // If not, the tool is left to judge.
		if err := compiled.Check(object); err != nil {
			return nil, fmt.Errorf("the arguments do not fit %s: %w", s.Written, err)
		}
	}
	return object, nil
}

// coerce lets 42 stand for "42", and "2" or 2.0 for 2.
func (p Parameter) coerce(value json.RawMessage) json.RawMessage {
	var number json.Number
	if json.Unmarshal(value, &number) != nil || number == "" {
		return value
	}
	switch {
	case p.takes("string") && (value[0] == '"' || !p.takes("integer") && !p.takes("number")):
		return json.RawMessage(`"` + number + `"`)
	case p.takes("integer") && strings.ContainsAny(string(number), ".eE"):
		if f, err := number.Float64(); err == nil && f == math.Trunc(f) {
			return strconv.AppendFloat(nil, f, 'f', 0, 64)
		}
	case p.takes("integer"), p.takes("number"):
		return json.RawMessage(number)
	}
	return value
}
