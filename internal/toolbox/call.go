package toolbox

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
)

// The limits of a call. Its arguments and its value are both stored.
const (
	maxArgumentBytes = 1 << 20
	maxValueBytes    = 1 << 20
	maxErrorBytes    = 16 << 10
)

// A Call is ready to be made. Preparing its Name and Arguments gives the same call again.
type Call struct {
	Name string
	// Arguments is one object, with the tool's own names for its parameters.
	Arguments json.RawMessage
	// Repeatable means that a second call does no harm, and ReadOnly that even the first has no effect.
	Repeatable, ReadOnly bool
	// Approval means that the call needs a person's. It is not made until whoever has that clears this.
	Approval bool
	// Refusal, if set, is why the call cannot be made, in words for the model. To make it is to record that.
	Refusal error

	owner    any
	function *function
}

// Prepare finds the tool that a cell has named, as in "crm.lookup", and holds its arguments to its
// schema. Kwargs is an object, or empty. Nothing is sent, and an error is worded for the model.
func (b *Box) Prepare(ctx context.Context, session string, grant Grant, name string, args []json.RawMessage, kwargs json.RawMessage) (*Call, error) {
	r, err := b.read(grant)
	if err != nil {
		return nil, err
	}
	g, f, err := b.resolve(ctx, r, name)
	if err != nil {
		return nil, err
	}
	call := f.call(session, g.qualify(f.own), args, kwargs)
	call.Approval = r.needsApproval(g, f)
	return call, call.Refusal
}

func (f *function) call(owner any, name string, args []json.RawMessage, kwargs json.RawMessage) *Call {
	arguments, err := f.bind(args, kwargs)
	return &Call{
		Name: name, Arguments: arguments, Repeatable: f.repeatable, ReadOnly: f.readOnly, Approval: f.approval, Refusal: err,
		owner: owner, function: f,
	}
}

// resolve finds a function that is granted. Its errors say nothing of those that are not.
func (b *Box) resolve(ctx context.Context, r rights, name string) (*group, *function, error) {
	if f := find(b.plain.functions, name); f != nil && r.tools.has(b.plain, f) {
		return b.plain, f, nil
	}
	if g, function := b.split(name); g != nil {
		functions, err := r.granted(ctx, g)
		if err != nil {
			return nil, nil, err
		}
		if f := find(functions, function); f != nil {
			return g, f, nil
		}
		if len(functions) > 0 {
			return nil, nil, fmt.Errorf("there is no function tools.%.200s: tools.%s has %s", name, g.python, list(pythonNames(functions)))
		}
	}
	plain, err := r.granted(ctx, b.plain)
	if err != nil {
		return nil, nil, err
	}
	names := pythonNames(plain)
	for _, g := range b.groups {
		if len(r.tools.functions[g]) > 0 {
			names = append(names, g.python)
		}
	}
	return nil, nil, fmt.Errorf("there is no tool tools.%.200s: this agent has %s", name, list(names))
}

func (f *function) bind(args []json.RawMessage, kwargs json.RawMessage) (json.RawMessage, error) {
	var named map[string]json.RawMessage
	if len(bytes.TrimSpace(kwargs)) > 0 && json.Unmarshal(kwargs, &named) != nil {
		return nil, fmt.Errorf("the arguments are not one JSON object: call %s", f.signature.Written)
	}
	for _, k := range f.keywords {
		if value := named[k.python]; value != nil && k.python != k.own {
			if named[k.own] != nil {
				return nil, fmt.Errorf("%s is given twice", k.python)
			}
			named[k.own] = value
			delete(named, k.python)
		}
	}
	arguments, err := f.signature.Bind(args, named)
	switch {
	case err != nil:
		return nil, err
	case len(arguments) > maxArgumentBytes:
		return nil, fmt.Errorf("the arguments are over the limit of %d MiB as JSON: send less", maxArgumentBytes>>20)
	case f.check != nil:
		return arguments, f.check(arguments)
	}
	return arguments, nil
}
