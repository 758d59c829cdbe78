package anthropic

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

type object = map[string]any

var (
	// Models from before 2026 think only within a budget.
	thinking = fallback.Feature{Name: "adaptive thinking", Pattern: regexp.MustCompile(
		`(?i)adaptive|thinking(\.type|\.display|: )|support.{0,20}thinking|thinking.{0,20}not support`)}
	// Some gateways know a mark on a block, and not on the whole request.
	cacheAll    = fallback.Feature{Name: "cache_control", Pattern: regexp.MustCompile(`cache_control`)}
	cacheSystem = fallback.Feature{Name: "cache_control on a block", Pattern: regexp.MustCompile(`system.{0,20}cache_control`)}

	ephemeral = object{"type": "ephemeral"}
)

// body returns a request's body. It also returns the digest of all that the reply's thinking will be
// bound to.
func (p *Provider) body(a *fallback.Attempt) (_ object, prefix string) {
	req := a.Request
	tools, choice := offer(req)
	c := newConversation(a, tools)

	body := object{}
	forced := choice["type"] == "any" || choice["type"] == "tool" // No model thinks before a forced call.
	thinks := req.Options.ReasoningEffort != "none" && !forced && a.Use(thinking)
	if thinks {
		body["thinking"] = object{"type": "adaptive", "display": "summarized"}
	}
	// To write to the cache costs extra, which a lone question never earns back.
	if (len(req.Tools) > 0 || len(c.messages) > 1) && a.Use(cacheAll) {
		body["cache_control"] = ephemeral
	}
	maps.Copy(body, p.extra)
	maps.DeleteFunc(body, func(_ string, value any) bool { return value == nil })

	body["model"] = req.Model
	body["messages"] = c.messages
	body["stream"] = true
	if c.system != "" {
		system := textBlock(c.system)
		if mark, set := p.extra["cache_control"]; !set && a.Use(cacheSystem) {
			system["cache_control"] = ephemeral // Sessions and rows share it.
		} else if mark != nil {
			system["cache_control"] = mark
		}
		body["system"] = []object{system}
	}
	if len(tools) > 0 {
		body["tools"] = tools
	}
	if choice != nil {
		body["tool_choice"] = choice
	}
	setOptions(body, req)
	switch limit := req.Options.MaxTokens; {
	case limit > 0 && (!thinks || !req.Defaults.MaxTokens): // Thinking would use up a small default.
		body["max_tokens"] = limit
	case body["max_tokens"] == nil:
		body["max_tokens"] = defaultMaxTokens(a)
	}
	return body, c.prefix()
}

// defaultMaxTokens returns the largest that the model takes. The API requires one, and counts thinking.
func defaultMaxTokens(a *fallback.Attempt) int {
	limits := []int{32_000, 8192}
	if effort := a.Request.Options.ReasoningEffort; effort == "xhigh" || effort == "max" {
		limits = slices.Insert(limits, 0, 64_000)
	}
	for _, limit := range limits {
		if a.Use(fallback.Feature{Name: fmt.Sprint("max_tokens ", limit), Pattern: fallback.AboutMaxTokens}) {
			return limit
		}
	}
	return 4096
}

func setOptions(body object, req llm.Request) {
	options := req.Options
	if options.Temperature != nil && !req.Defaults.Temperature { // Current models refuse any.
		body["temperature"] = *options.Temperature
	}
	if options.TopP != nil {
		body["top_p"] = *options.TopP
	}
	if options.TopK != 0 {
		body["top_k"] = options.TopK
	}
	if len(options.Stop) > 0 {
		body["stop_sequences"] = options.Stop
	}

	output := object{}
	if given, ok := body["output_config"].(object); ok {
		maps.Copy(output, given)
	}
	if options.ReasoningEffort == "none" {
		body["thinking"] = object{"type": "disabled"}
	} else if options.ReasoningEffort != "" {
		output["effort"] = options.ReasoningEffort
	}
	if schema := outputSchema(req.Schema); schema != nil {
		output["format"] = object{"type": "json_schema", "schema": schema}
	}
	if len(output) > 0 {
		body["output_config"] = output
	}
}

// offer returns a request's tools and its tool_choice, which may be nil. The API refuses past calls
// without tools, so a request that has none lists those that were called, and forbids them.
func offer(req llm.Request) (tools []object, choice object) {
	offered, chosen := req.Tools, req.Options.ToolChoice
	if len(offered) == 0 {
		offered, chosen = called(req.Messages), "none"
	}
	for _, tool := range offered {
		described := object{"name": tool.Name, "input_schema": portable.Parameters(tool)}
		if tool.Description != "" {
			described["description"] = tool.Description
		}
		tools = append(tools, described)
	}
	switch {
	case len(tools) == 0 || chosen == "":
		return tools, nil
	case chosen == "auto" || chosen == "none":
		return tools, object{"type": chosen}
	case chosen == "required":
		return tools, object{"type": "any"}
	default:
		return tools, object{"type": "tool", "name": chosen}
	}
}

func called(messages []llm.Message) (tools []llm.Tool) {
	for _, m := range portable.Messages(messages, nil) {
		for _, call := range m.ToolCalls {
			if !slices.ContainsFunc(tools, func(t llm.Tool) bool { return t.Name == call.Name }) {
				tools = append(tools, llm.Tool{Name: call.Name})
			}
		}
	}
	return tools
}

// What structured output knows. The API refuses a schema with anything else.
var (
	keywords = []string{
		"$ref", "$defs", "definitions", "type", "anyOf", "allOf", "title", "description", "enum", "const",
		"properties", "additionalProperties", "required", "items", "minItems", "format",
	}
	formats = []string{"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
)

// outputSchema returns as much of a schema as the API can enforce: the caller validates the rest. It is
// nil where the API's rules would keep the model from a valid answer, as for an object with keys of the
// model's own choice, which the API would have be empty.
func outputSchema(whole json.RawMessage) json.RawMessage {
	enforceable := len(whole) > 0 && !schema.Recurs(whole)
	if !enforceable {
		return nil
	}
	part := schema.Rewrite(whole, func(s schema.Node) {
		if s.Has("oneOf") && !s.Has("anyOf") {
			s["anyOf"] = s["oneOf"]
		}
		typed := s.Has("type") || s.Has("anyOf") || s.Has("allOf") || s.Has("$ref") || s.Has("enum") || s.Has("const")
		open := s.Has("patternProperties") || s.Has("additionalProperties") && string(s["additionalProperties"]) != "false"
		switch {
		case !typed, s.HasType("array") && (!s.Has("items") || s.Has("prefixItems")), s.HasType("object") && (open || !s.Has("properties")):
			enforceable = false
		case s.HasType("object"):
			s.Set("additionalProperties", false)
		}
		if !slices.Contains(formats, s.String("format")) {
			delete(s, "format")
		}
		if least := string(s["minItems"]); least != "0" && least != "1" {
			delete(s, "minItems")
		}
		maps.DeleteFunc(s, func(keyword string, _ json.RawMessage) bool { return !slices.Contains(keywords, keyword) })
	})
	if !enforceable || part[0] != '{' {
		return nil
	}
	return part
}
