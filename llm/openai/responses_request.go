package openai

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

var (
	// An organization that is not verified may not read summaries.
	summaries          = fallback.Feature{Name: "summaries", Pattern: regexp.MustCompile(`(?i)summar|parameter: .reasoning`)}
	encryptedReasoning = fallback.Feature{Name: "encrypted reasoning", Pattern: regexp.MustCompile(`(?i)\binclude\b|encrypted content is not supported`)}
	// aboutItems matches a refusal of past reasoning, as when another organization's key cannot read it.
	aboutItems = regexp.MustCompile(`(?i)encrypted.content|\brs_|reasoning.? item`)
)

// chatOnly are the options that the Responses API has no field for.
var chatOnly = []string{"stop", "seed", "frequency_penalty", "presence_penalty"}

// responsesExtra is what a reply of the Responses API keeps in its message's Extra.
type responsesExtra struct {
	Items draft.Layout `json:"responses"`
}

func (p *Provider) sendResponses(ctx context.Context, a *fallback.Attempt) (llm.Response, error) {
	if err := fallback.Lacks("the Responses API", a.Request, chatOnly...); err != nil {
		return llm.Response{}, err
	}
	stream, err := p.endpoint.Open(ctx, "responses", p.responsesBody(a))
	if err != nil {
		return llm.Response{}, err
	}
	defer stream.Close()
	r := &responsesReply{draft: draft.New(a.OnDelta), byIndex: map[int]*slot{}}
	if err := stream.Receive(stream.Event, r.draft, r.add); err != nil {
		return llm.Response{Usage: r.usage}, err
	}
	return r.response(), nil
}

// responsesBody returns the body of a request to the Responses API. The server is to keep nothing, so
// each request has the whole conversation.
func (p *Provider) responsesBody(a *fallback.Attempt) object {
	req := a.Request
	body := object{"store": false}
	reasons := !plainModel.MatchString(req.Model) && req.Options.ReasoningEffort != "none"
	if reasons && a.Use(encryptedReasoning) {
		body["include"] = []string{"reasoning.encrypted_content"}
	}
	if reasons && a.Use(summaries) {
		body["reasoning"] = object{"summary": "auto"}
	}
	if req.CacheKey != "" && a.Use(cacheKey) {
		body["prompt_cache_key"] = req.CacheKey
	}
	p.addExtra(body)

	body["model"] = req.Model
	body["input"] = input(a)
	body["stream"] = true
	if len(req.Tools) > 0 {
		body["tools"] = functions(req.Tools)
		if choice := req.Options.ToolChoice; choice != "" {
			body["tool_choice"] = toolChoice(choice, object{"type": "function", "name": choice})
		}
	}
	if format := p.responseFormat(req); format != nil {
		schema := format.JSONSchema
		body["text"] = with(body["text"], "format", object{"type": format.Type, "name": schema.Name, "schema": schema.Schema, "strict": schema.Strict})
	}
	setSampling(body, req.Options)
	if effort := req.Options.ReasoningEffort; effort != "" {
		body["reasoning"] = with(body["reasoning"], "effort", effort)
	}
	if req.Options.MaxTokens > 0 {
		body["max_output_tokens"] = req.Options.MaxTokens
	}
	return body
}

// with returns a copy of an object, which may be absent, that has one more field.
func with(base any, key string, value any) object {
	fields, _ := base.(object)
	both := object{}
	maps.Copy(both, fields)
	both[key] = value
	return both
}

func input(a *fallback.Attempt) (items []any) {
	for _, m := range portable.Messages(a.Request.Messages, portable.PlainID) {
		switch m.Role {
		case llm.RoleAssistant:
			items = append(items, outputItems(a, m)...)
		case llm.RoleTool:
			items = append(items, object{"type": "function_call_output", "call_id": m.ToolCallID, "output": inputContent(m)})
		default:
			items = append(items, object{"type": "message", "role": m.Role, "content": inputContent(m)})
		}
	}
	return items
}

func inputContent(m llm.Message) any {
	if len(m.Attachments) == 0 {
		return m.Content
	}
	text := func(text string) object { return object{"type": "input_text", "text": text} }
	return portable.Parts(m, text, func(a llm.Attachment) object {
		if a.MediaType == llm.PDF {
			return object{"type": "input_file", "filename": path.Base(a.Name), "file_data": dataURL(a)}
		}
		return object{"type": "input_image", "image_url": dataURL(a), "detail": "auto"}
	})
}

// outputItems gives a reply back as the items that it came in. An item's id ties it to the reasoning
// before it, so the reasoning and the ids go back together or not at all.
func outputItems(a *fallback.Attempt, m llm.Message) (items []any) {
	var extra responsesExtra
	_ = json.Unmarshal(m.Extra, &extra) // Another API's state is not ours to send.
	layout := extra.Items
	if !layout.Fits(m) {
		layout = draft.Plain(m)
	}
	whole := hasWholeReasoning(layout) && a.Use(fallback.Feature{Name: layout[0].ID, Pattern: aboutItems})

	for block := range layout.Fill(m) {
		var item object
		switch {
		case block.Reasoning != nil && whole:
			items = append(items, block.Reasoning)
			continue
		case block.Call:
			item = object{"type": "function_call", "call_id": block.ToolCall.ID, "name": block.ToolCall.Name, "arguments": block.ToolCall.Arguments}
		case portable.Blank(block.Text):
			continue
		case whole:
			item = object{"type": "message", "role": llm.RoleAssistant, "status": "completed",
				"content": []object{{"type": "output_text", "text": block.Text, "annotations": []any{}}}}
		default:
			item = object{"type": "message", "role": llm.RoleAssistant, "content": block.Text}
		}
		if whole && block.ID != "" {
			item["id"] = block.ID
		}
		if block.Phase != "" {
			item["phase"] = block.Phase
		}
		items = append(items, item)
	}
	return items
}

// hasWholeReasoning reports whether a reply has reasoning, and ends in what that led to. The server
// refuses reasoning that nothing follows.
func hasWholeReasoning(layout draft.Layout) bool {
	last := layout[len(layout)-1]
	return (last.Call || last.Length > 0) && slices.ContainsFunc(layout, func(b draft.Block) bool { return b.Reasoning != nil })
}

func functions(tools []llm.Tool) []object {
	out := make([]object, len(tools))
	for i, tool := range tools {
		// Strict is the default here, and would make every parameter required.
		out[i] = object{"type": "function", "name": tool.Name, "description": tool.Description, "parameters": portable.Parameters(tool), "strict": false}
	}
	return out
}
