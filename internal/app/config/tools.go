package config

import (
	"slices"
	"strings"
)

// readTools reads a list of NAME, NAME/FUNCTION or {name: …, approval: …}.
func (a *Agent) readTools(tools node) error {
	return tools.items(func(n node) error {
		var name string
		var needs approval
		read := into(&name, node.text)
		if _, detailed := n.value.(map[string]any); detailed {
			read = func(n node) error {
				return n.fields(map[string]reader{"name": into(&name, node.text), "approval": into(&needs, node.approval)})
			}
		}
		if err := read(n); err != nil {
			return err
		}
		switch server, function, narrow := strings.Cut(name, "/"); {
		case server == "" || narrow && function == "" || strings.Contains(name, ","):
			return n.errorf("%q is not a tool: write NAME or NAME/FUNCTION, in a list such as [crm, billing/refund]", name)
		case narrow && needs.some != nil:
			return n.errorf("%s is one function: write approval: required", name)
		}
		a.Tools = append(a.Tools, name)
		a.Approval = append(a.Approval, needs.under(name)...)
		return nil
	})
}

// approval says which of a tool's functions wait for a person.
type approval struct {
	all  bool
	some []string
}

// approval takes functions only as a list, or a misspelt "required" would pass for one.
func (n node) approval() (approval, error) {
	words, err := n.texts()
	if _, isList := n.value.([]any); isList || err != nil {
		return approval{some: words}, err
	}
	switch strings.ToLower(words[0]) {
	case "required", "true":
		return approval{all: true}, nil
	case "none", "false":
		return approval{}, nil
	}
	return approval{}, n.errorf("%q is not a choice: use required, none, or a list in [brackets] of what needs it", words[0])
}

func (a approval) under(name string) (names []string) {
	if a.all {
		return []string{name}
	}
	for _, function := range a.some {
		names = append(names, name+"/"+function)
	}
	return names
}

// Approval names, as NAME or NAME/FUNCTION, what servers and services themselves ask approval for.
func (s *Settings) Approval() (names []string) {
	for name, server := range s.MCP {
		names = append(names, server.approval.under(name)...)
	}
	for name, service := range s.HTTP {
		names = append(names, service.approval.under(name)...)
	}
	slices.Sort(names)
	return names
}
