package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/tools/mcp"
)

// A Program is the functions that a user's program has given one agent. They are in that agent's [Grant] and in no
// [Box], so no other agent can name them. A nil Program has none.
type Program struct {
	agent       string
	connections *program.Connections
	functions   []*function
}

// NewProgram checks a program's functions. It returns nil if there are none.
func NewProgram(connections *program.Connections, agent string, functions []program.Function) (*Program, error) {
	if len(functions) == 0 {
		return nil, nil //nolint:nilnil // A nil Program is valid.
	}
	p := &Program{agent: agent, connections: connections}
	for _, given := range functions {
		if err := p.add(given); err != nil {
			return nil, fmt.Errorf("function %.80q: %w", given.Name, err)
		}
	}
	new(group).nameInPython(p.functions)
	return p, nil
}

func (p *Program) add(given program.Function) error {
	if given.Name == "" || strings.ContainsAny(given.Name, "./") || find(p.functions, given.Name) != nil {
		return errors.New("give it a name of its own, in letters, digits and underscores")
	}
	if given.Parameters == nil {
		given.Parameters = json.RawMessage(`{"type":"object","additionalProperties":false}`)
	}
	if _, err := schema.Compile(given.Parameters); err != nil {
		return fmt.Errorf("parameters: %w", err)
	}
	p.functions = append(p.functions, &function{
		name: name{own: given.Name}, description: given.Description, schema: given.Parameters,
		repeatable: given.Repeatable, readOnly: given.Repeatable, approval: given.Approval, needs: given.Needs,
		run: func(ctx context.Context, session any, arguments json.RawMessage) (result, error) {
			return p.call(mcp.WithSession(ctx, fmt.Sprint(session)), given.Name, arguments)
		},
	})
	return checkNeeds(given.Needs)
}

func (p *Program) call(ctx context.Context, function string, arguments json.RawMessage) (result, error) {
	answer, err := p.connections.Call(ctx, p.agent, function, arguments)
	switch {
	case err == nil, errors.As(err, new(mcp.ToolError)):
		return result{value: answer.Value, text: answer.Aside}, err
	case errors.As(err, new(*program.DownError)):
		return result{}, unsentError{fmt.Errorf("the call was not sent: %w", err)}
	case errors.Is(err, mcp.ErrNotSent):
		return result{}, unsentError{err}
	case ctx.Err() != nil:
		return result{}, unknownError{context.Cause(ctx)}
	}
	return result{}, unknownError{fmt.Errorf("the program that has the tool stopped, or did not answer (%w)", err)}
}

// Check returns a [*program.DownError] while the functions cannot be called.
func (p *Program) Check() error {
	if p == nil {
		return nil
	}
	return p.connections.Check(p.agent)
}

func (p *Program) list() []*function {
	if p == nil {
		return nil
	}
	return p.functions
}
