package openai

import (
	"context"
	"encoding/json"
	"path"
	"regexp"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

var (
	streamOptions = fallback.Feature{Name: "stream_options", Pattern: regexp.MustCompile(`stream_options`)}
	pastReasoning = fallback.Feature{Name: "past reasoning", Pattern: regexp.MustCompile(`reasoning_(content|details)|["'.]reasoning["']`)}
	oldLimitName  = fallback.Feature{Name: "max_tokens by that name", Pattern: regexp.MustCompile(`(?i)use .?max_completion_tokens`)}
	cacheKey      = fallback.Feature{Name: "prompt_cache_key", Pattern: regexp.MustCompile(`prompt_cache_key`)}
)

// unsigned is what Gemini takes for a call that another model made.
var unsigned = json.RawMessage(`{"google":{"thought_signature":"skip_thought_signature_validator"}}`)

type message struct {
	Role llm.Role `json:"role"`
	// Content is a string, or a list of parts if there are attachments.
	Content          any             `json:"content,omitempty"`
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

func (p *Provider) sendChat(ctx context.Context, a *fallback.Attempt) (llm.Response, error) {
	stream, err := p.endpoint.Open(ctx, "chat/completions", p.chatBody(a))
	if err != nil {
		return llm.Response{}, err
	}
	defer stream.Close()
	return receiveChat(ctx, stream, a)
}

// chatBody returns the body of a request to Chat Completions.
func (p *Provider) chatBody(a *fallback.Attempt) object {
	req, body := a.Request, object{}
	if a.Use(streamOptions) {
		body["stream_options"] = goopenai.StreamOptions{IncludeUsage: true}
	}
	if p.dialect == official && req.CacheKey != "" && a.Use(cacheKey) {
		body["prompt_cache_key"] = req.CacheKey
	}
	p.addExtra(body)

	body["model"] = req.Model
	body["messages"] = p.dialect.messages(a)
	body["stream"] = true
	if len(req.Tools) > 0 {
		body["tools"] = chatTools(req.Tools)
		if choice := req.Options.ToolChoice; choice != "" {
			body["tool_choice"] = toolChoice(choice, goopenai.ToolChoice{Type: goopenai.ToolTypeFunction, Function: goopenai.ToolFunction{Name: choice}})
		}
	}
	if format := p.responseFormat(req); format != nil {
		body["response_format"] = format
	}
	setSampling(body, req.Options)
	if req.Options.ReasoningEffort != "" {
		body["reasoning_effort"] = req.Options.ReasoningEffort
	}
	// OpenAI's reasoning models refuse the old name, and other servers ignore the new one.
	if limit := req.Options.MaxTokens; limit > 0 && p.dialect != official && a.Use(oldLimitName) {
		body["max_tokens"] = limit
	} else if limit > 0 {
		body["max_completion_tokens"] = limit
	}
	return body
}

func (d dialect) messages(a *fallback.Attempt) []message {
	conversation := portable.AttachToUser(a.Request.Messages)
	switch {
	case d.needsMistralRules(a):
		conversation = forMistral(conversation)
	case d == official:
		conversation = portable.Messages(conversation, portable.PlainID)
	default: // Some models read the name of the tool in its call's id.
		conversation = portable.Messages(conversation, nil)
	}
	echo := d != official && d != mistral && a.Use(pastReasoning)
	messages := make([]message, len(conversation))
	for i, m := range conversation {
		messages[i] = d.message(m)
		if echo && m.Role == llm.RoleAssistant {
			d.echoReasoning(m, &messages[i])
		}
	}
	return messages
}

func (d dialect) message(m llm.Message) message {
	out := message{Role: m.Role, ToolCallID: m.ToolCallID}
	switch {
	case len(m.Attachments) > 0:
		out.Content = d.parts(m)
	case !portable.Blank(m.Content):
		out.Content = m.Content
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
				Function: goopenai.FunctionCall{Name: call.Name, Arguments: call.Arguments},
			},
			ExtraContent: extra,
		})
	}
	return out
}

func (d dialect) parts(m llm.Message) []object {
	text := func(text string) object { return object{"type": "text", "text": text} }
	return portable.Parts(m, text, func(a llm.Attachment) object {
		if a.MediaType == llm.PDF && d != gemini { // Gemini reads a PDF in a picture's place.
			return object{"type": "file", "file": object{"filename": path.Base(a.Name), "file_data": dataURL(a)}}
		}
		return object{"type": "image_url", "image_url": object{"url": dataURL(a)}}
	})
}

// echoReasoning gives reasoning back in the field that it came in: some servers
// insist on their own field, and some refuse any other.
func (d dialect) echoReasoning(m llm.Message, out *message) {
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

func chatTools(tools []llm.Tool) []goopenai.Tool {
	out := make([]goopenai.Tool, len(tools))
	for i, tool := range tools {
		out[i] = goopenai.Tool{
			Type:     goopenai.ToolTypeFunction,
			Function: &goopenai.FunctionDefinition{Name: tool.Name, Description: tool.Description, Parameters: portable.Parameters(tool)},
		}
	}
	return out
}
