// Package tools says what a tool is: a function that a model may call. The packages below this one
// are the tools that dormouse brings.
package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// A Tool is a function with a name, and a schema for its arguments.
type Tool struct {
	// Name is letters, digits and underscores, or two such names as "group.function". A cell calls
	// tools.crm.lookup, and a ReAct loop crm_lookup.
	Name        string
	Description string
	// Parameters is the JSON Schema of an object. Arguments that a model gives by position follow
	// the order of its properties; in a cell the required ones come first.
	Parameters json.RawMessage
	// Repeatable says that a second call does no harm. Any other tool is called at most once,
	// and after a crash the model may be told that its outcome is unknown.
	Repeatable bool
	// Approval makes a cell's call wait for a person. A ReAct loop is not offered such a tool.
	Approval bool
	// Needs names the keys that the tool reads from [ContextOf]. It is not called, nor held for approval, if one
	// of them is absent or empty.
	Needs []string
	// Call gets an object of arguments. The model sees the text that it returns, or its error. It
	// may be called concurrently.
	Call func(ctx context.Context, arguments json.RawMessage) (string, error)
}

// encodedKey finds, in the context of a call, where [Func] notes a text that is JSON. The note passes
// through whatever a user has wrapped around Call, which a second function in Tool would go around.
type encodedKey struct{}

// Value calls the tool for a program, such as a cell, and returns JSON. That is the result of the
// function that was given to [Func], or else Call's text as a string, whatever it looks like.
func (t Tool) Value(ctx context.Context, arguments json.RawMessage) (json.RawMessage, error) {
	encoded := new(atomic.Value)
	text, err := t.Call(context.WithValue(ctx, encodedKey{}, encoded), arguments)
	if err == nil && encoded.Load() != text {
		text, err = encode(text)
	}
	if err != nil {
		return nil, err
	}
	return json.RawMessage(text), nil
}

// Func makes a tool of a function whose argument is a struct. Each field is a parameter, named by its
// json tag and described by its jsonschema tag, and is required unless it is omitempty. A result
// that is not a string is shown as JSON, and reaches a cell as a value. Func panics if In has no
// such schema.
func Func[In, Out any](name, description string, f func(context.Context, In) (Out, error)) Tool {
	schema, err := jsonschema.For[In](nil)
	if err == nil && schema.Type != "object" {
		err = fmt.Errorf("its argument is a %T, not a struct", *new(In))
	}
	var parameters []byte
	if err == nil {
		parameters, err = json.Marshal(schema)
	}
	if err != nil {
		panic(fmt.Sprintf("tools.Func(%q): %v", name, err))
	}
	return Tool{Name: name, Description: description, Parameters: parameters, Call: func(ctx context.Context, arguments json.RawMessage) (string, error) {
		var in In
		if err := json.Unmarshal(arguments, &in); err != nil {
			return "", err
		}
		out, err := f(ctx, in)
		if err != nil {
			return "", err
		}
		return show(ctx, out)
	}}
}

func show(ctx context.Context, value any) (string, error) {
	if text, ok := value.(string); ok {
		return text, nil
	}
	text, err := encode(value)
	if err != nil {
		return "", fmt.Errorf("it ran, but its result is not JSON: %w", err)
	}
	if encoded, ok := ctx.Value(encodedKey{}).(*atomic.Value); ok {
		encoded.Store(text)
	}
	return text, nil
}

func encode(value any) (string, error) {
	data, err := plainjson.Marshal(value)
	return string(data), err
}
