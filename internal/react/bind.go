package react

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/tools"
)

// parameter is a property of a tool's schema.
type parameter struct {
	name     string
	required bool
	// Type is a string, or a list of them.
	Type    json.RawMessage `json:"type"`
	Default json.RawMessage `json:"default"`
}

func (p parameter) takes(kind string) bool { return bytes.Contains(p.Type, []byte(`"`+kind+`"`)) }

// parameters returns a tool's in the order of its schema, or as many as can be read.
func parameters(tool tools.Tool) (all []parameter) {
	var object struct {
		Properties json.RawMessage `json:"properties"`
		Required   []string        `json:"required"`
	}
	if json.Unmarshal(tool.Parameters, &object) != nil {
		return nil
	}
	properties := json.NewDecoder(bytes.NewReader(object.Properties))
	for _, err := properties.Token(); err == nil && properties.More(); {
		var (
			key json.Token
			p   parameter
		)
		if key, err = properties.Token(); err == nil {
			_ = properties.Decode(&p) // A schema may be just true.
			p.name = fmt.Sprint(key)
			p.required = slices.Contains(object.Required, p.name)
			all = append(all, p)
		}
	}
	return all
}

// signature writes a tool as Python would.
func signature(tool tools.Tool) string {
	var written []string
	for _, p := range parameters(tool) {
		if p.required {
			written = append(written, p.name)
		} else {
			written = append(written, p.name+"="+cmp.Or(string(p.Default), "None"))
		}
	}
	return tool.Name + "(" + strings.Join(written, ", ") + ")"
}

// bind makes of a call's arguments the object that its tool takes.
func bind(tool tools.Tool, call syntax.Call) (json.RawMessage, error) {
	wanted := parameters(tool)
	if len(call.Positional) > len(wanted) {
		return nil, fmt.Errorf("%d arguments are too many for %s", len(call.Positional), signature(tool))
	}
	arguments := map[string]json.RawMessage{}
	maps.Copy(arguments, call.Named)
	for i, p := range wanted {
		if i < len(call.Positional) {
			if arguments[p.name] != nil {
				return nil, fmt.Errorf("%s is given twice", p.name)
			}
			arguments[p.name] = call.Positional[i]
		}
		switch value := arguments[p.name]; {
		case value == nil && p.required:
			return nil, fmt.Errorf("%s is missing: call %s", p.name, signature(tool))
		case value == nil, string(value) == "null" && !p.required:
			delete(arguments, p.name)
		default:
			arguments[p.name] = p.coerce(value)
		}
	}
	object, err := json.Marshal(arguments)
	if err != nil {
		return nil, err
	}
	if s, err := schema.Compile(tool.Parameters); err == nil { // If not, the tool is left to judge.
		if err := s.Check(object); err != nil {
			return nil, fmt.Errorf("the arguments do not fit %s: %w", signature(tool), err)
		}
	}
	return object, nil
}

// coerce lets 42 stand for "42", and "2" or 2.0 for 2.
func (p parameter) coerce(value json.RawMessage) json.RawMessage {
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
