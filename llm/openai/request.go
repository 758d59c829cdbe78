package openai

import (
	"encoding/json"
	"maps"
	"strings"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
)

// A dialect is what a server needs that cannot be learnt from its replies.
type dialect int

const (
	compatible dialect = iota
	official           // OpenAI itself, or on Azure
	deepSeek
	gemini
)

const openAIHost = "api.openai.com"

func dialectOf(host string) dialect {
	switch {
	case strings.HasSuffix(host, openAIHost), strings.HasSuffix(host, ".openai.azure.com"):
		return official
	case host == "api.deepseek.com":
		return deepSeek
	case host == "generativelanguage.googleapis.com":
		return gemini
	default:
		return compatible
	}
}

var (
	noParameters = json.RawMessage(`{"type":"object","properties":{}}`)
	// unsigned is what Gemini takes for a call that another model made.
	unsigned = json.RawMessage(`{"google":{"thought_signature":"skip_thought_signature_validator"}}`)
)

type message struct {
	Role             llm.Role        `json:"role"`
	Content          *string         `json:"content,omitempty"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"`
	Reasoning        string          `json:"reasoning,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
	ToolCalls        []toolCall      `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	goopenai.ToolCall
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

// encode writes the request's body, in one pass over the conversation.
func (p *Provider) encode(req llm.Request) ([]byte, error) {
	body := map[string]any{"stream_options": goopenai.StreamOptions{IncludeUsage: true}}
	maps.Copy(body, p.extra)
	maps.DeleteFunc(body, func(_ string, value any) bool { return value == nil })

	messages := make([]message, len(req.Messages))
	for i := range req.Messages {
		messages[i] = p.dialect.message(&req.Messages[i])
	}
	body["model"], body["messages"], body["stream"] = req.Model, messages, true
	if len(req.Tools) > 0 {
		body["tools"] = tools(req.Tools)
		if choice := req.Options.ToolChoice; choice != "" {
			body["tool_choice"] = toolChoice(choice)
		}
	}
	if format := p.responseFormat(req); format != nil {
		body["response_format"] = format
	}
	p.dialect.setOptions(body, req.Options)
	return json.Marshal(body)
}

func (d dialect) setOptions(body map[string]any, options llm.Options) {
	for name, value := range map[string]*float64{
		"temperature":        options.Temperature,
		"top_p":              options.TopP,
		"frequency_penalty":  options.FrequencyPenalty,
		"presence_penalty":   options.PresencePenalty,
		"typical_p":          options.TypicalP,
		"repeat_penalty":     options.RepeatPenalty, // llama.cpp's name
		"repetition_penalty": options.RepeatPenalty, // vLLM's and OpenRouter's
	} {
		if value != nil {
			body[name] = *value
		}
	}
	if options.Seed != nil {
		body["seed"] = *options.Seed
	}
	if options.TopK != 0 {
		body["top_k"] = options.TopK
	}
	if len(options.Stop) > 0 {
		body["stop"] = options.Stop
	}
	if options.ReasoningEffort != "" {
		body["reasoning_effort"] = options.ReasoningEffort
	}
	// OpenAI's reasoning models refuse the old name, and others ignore the new one.
	if options.MaxTokens > 0 && d == official {
		body["max_completion_tokens"] = options.MaxTokens
	} else if options.MaxTokens > 0 {
		body["max_tokens"] = options.MaxTokens
	}
}

func (d dialect) message(m *llm.Message) message {
	out := message{Role: m.Role, Content: &m.Content, ToolCallID: m.ToolCallID}
	switch {
	case m.Content == "" && m.Role == llm.RoleTool:
		out.Content = new("(no output)")
	case m.Content == "" && len(m.ToolCalls) > 0:
		out.Content = nil
	}
	for i, call := range m.ToolCalls {
		extra := call.Extra
		if d == gemini && i == 0 && len(extra) == 0 {
			extra = unsigned
		}
		out.ToolCalls = append(out.ToolCalls, toolCall{
			ToolCall: goopenai.ToolCall{
				ID:       call.ID,
				Type:     goopenai.ToolTypeFunction,
				Function: goopenai.FunctionCall{Name: call.Name, Arguments: draft.Replay(call.Arguments)},
			},
			ExtraContent: extra,
		})
	}
	if m.Role == llm.RoleAssistant && d != official {
		d.echoReasoning(m, &out)
	}
	return out
}

// echoReasoning gives reasoning back in the field that it came in: some servers
// insist on their own field, and some refuse any other.
func (d dialect) echoReasoning(m *llm.Message, out *message) {
	var extra messageExtra
	if len(m.Extra) > 0 {
		_ = json.Unmarshal(m.Extra, &extra) // Another provider's state is not ours to send.
	}
	out.ReasoningDetails = extra.Details
	switch {
	case d == deepSeek, extra.Source == fromReasoningContent, extra.Source == "" && m.Reasoning != "":
		out.ReasoningContent = &m.Reasoning
	case extra.Source == fromReasoning:
		out.Reasoning = m.Reasoning
	}
}

func tools(tools []llm.Tool) []goopenai.Tool {
	out := make([]goopenai.Tool, len(tools))
	for i, tool := range tools {
		if len(tool.Parameters) == 0 {
			tool.Parameters = noParameters
		}
		out[i] = goopenai.Tool{
			Type:     goopenai.ToolTypeFunction,
			Function: &goopenai.FunctionDefinition{Name: tool.Name, Description: tool.Description, Parameters: tool.Parameters},
		}
	}
	return out
}

func toolChoice(choice string) any {
	switch choice {
	case "auto", "none", "required":
		return choice
	default:
		return goopenai.ToolChoice{Type: goopenai.ToolTypeFunction, Function: goopenai.ToolFunction{Name: choice}}
	}
}
