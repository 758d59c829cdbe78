package local

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

// A template is what a model's chat template can show it. Many drop the rest without a word.
type template struct {
	system       bool // a system message
	observations bool // a tool message that answers no call
	tools        bool // tools, calls and their results
}

// probeTemplate renders a conversation of each kind, and looks for its parts in the prompt.
func probeTemplate(ctx context.Context, r runner) template {
	shows := func(req llm.Request, parts ...string) bool {
		prompt, err := r.render(ctx, newConversation(req))
		return err == nil && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(prompt, part) })
	}
	user := llm.Message{Role: llm.RoleUser, Content: "Hello."}
	return template{
		system: shows(llm.Request{Messages: []llm.Message{{Role: llm.RoleSystem, Content: "probe_system"}, user}}, "probe_system"),
		observations: shows(llm.Request{Messages: []llm.Message{
			user, {Role: llm.RoleAssistant, Content: "Wait."}, {Role: llm.RoleTool, Content: "probe_result"},
		}}, "probe_result"),
		tools: shows(llm.Request{
			Tools: []llm.Tool{{Name: "probe", Description: "probe_tool", Parameters: json.RawMessage(
				`{"type":"object","properties":{"text":{"type":"string","description":"Any."}},"required":["text"]}`)}},
			Messages: []llm.Message{
				user,
				{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "probe1234", Name: "probe", Arguments: `{"text":"probe_argument"}`}}},
				{Role: llm.RoleTool, ToolCallID: "probe1234", Content: "probe_result"},
			},
		}, "probe_tool", "probe_argument", "probe_result"),
	}
}

// offered returns the tools that the model may call.
func offered(req llm.Request) []llm.Tool {
	switch choice := req.Options.ToolChoice; choice {
	case "", "auto", "required":
		return req.Tools
	default: // "none" names no tool.
		return slices.DeleteFunc(slices.Clone(req.Tools), func(tool llm.Tool) bool { return tool.Name != choice })
	}
}

// fit rewrites as plain text whatever of a request the template would not show.
func (t template) fit(req llm.Request) llm.Request {
	var instructions []string
	req.Tools = offered(req)
	if len(req.Tools) > 0 {
		req.Schema = nil // A grammar would leave no way to call them.
		if !t.tools {
			instructions = append(instructions, toolPrompt(req.Tools))
			req.Tools = nil
		}
		if choice := req.Options.ToolChoice; choice != "" && choice != "auto" {
			instructions = append(instructions, "You must call a tool now.")
			req.Options.ToolChoice = "required"
		}
	}
	given := slices.Clone(req.Messages)
	if len(instructions) > 0 {
		if len(given) == 0 || given[0].Role != llm.RoleSystem {
			given = slices.Insert(given, 0, llm.Message{Role: llm.RoleSystem})
		}
		given[0].Content = paragraphs(given[0].Content, strings.Join(instructions, "\n\n"))
	}

	req.Messages = nil
	for _, m := range given {
		m = t.fitMessage(m)
		// Some templates insist that the user and the model take turns.
		if n := len(req.Messages); n > 0 && m.Role == llm.RoleUser && req.Messages[n-1].Role == llm.RoleUser {
			req.Messages[n-1].Content = paragraphs(req.Messages[n-1].Content, m.Content)
		} else {
			req.Messages = append(req.Messages, m)
		}
	}
	return req
}

func (t template) fitMessage(m llm.Message) llm.Message {
	switch {
	case m.Role == llm.RoleSystem && !t.system:
		return llm.Message{Role: llm.RoleUser, Content: m.Content}
	case m.Role == llm.RoleTool && m.ToolCallID == "" && !t.observations:
		return llm.Message{Role: llm.RoleUser, Content: "Observation: " + m.Content}
	case m.Role == llm.RoleTool && m.ToolCallID != "" && !t.tools:
		return llm.Message{Role: llm.RoleUser, Content: "<tool_response>\n" + m.Content + "\n</tool_response>"}
	case !t.tools:
		for _, call := range m.ToolCalls {
			m.Content = paragraphs(m.Content,
				fmt.Sprintf("%s\n{\"name\": %q, \"arguments\": %s}\n%s", openCall, call.Name, draft.Replay(call.Arguments), closeCall))
		}
		m.ToolCalls = nil
	}
	return m
}

// toolPrompt offers tools in the form that most open models have seen in training.
func toolPrompt(tools []llm.Tool) string {
	var prompt strings.Builder
	prompt.WriteString("You can call these tools:\n<tools>\n")
	lines := json.NewEncoder(&prompt)
	lines.SetEscapeHTML(false)
	for _, tool := range tools {
		_ = lines.Encode(tool) // Its parameters were read as JSON.
	}
	prompt.WriteString("</tools>\nTo call one, write its name and its arguments as JSON, like this, and wait for the result:\n" +
		openCall + "\n{\"name\": \"NAME\", \"arguments\": {\"ARGUMENT\": \"VALUE\"}}\n" + closeCall)
	return prompt.String()
}

func paragraphs(first, second string) string {
	if first == "" {
		return second
	}
	return first + "\n\n" + second
}

// A conversation is in the shape that chat templates take, which is OpenAI's.
type conversation struct {
	Messages []message  `json:"messages"`
	Tools    []function `json:"tools,omitempty"`
}

type message struct {
	Role       llm.Role   `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []function `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

// A function is a tool, or a call of one.
type function struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function any    `json:"function"`
}

func newConversation(req llm.Request) conversation {
	c := conversation{Messages: make([]message, len(req.Messages))}
	for i, m := range req.Messages {
		c.Messages[i] = message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			c.Messages[i].ToolCalls = append(c.Messages[i].ToolCalls,
				function{call.ID, "function", map[string]string{"name": call.Name, "arguments": draft.Replay(call.Arguments)}})
		}
	}
	for _, tool := range req.Tools {
		tool.Parameters = portable.Parameters(tool)
		c.Tools = append(c.Tools, function{Type: "function", Function: tool})
	}
	return c
}
