package openai

import (
	"encoding/json"
	"slices"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
)

// responseFormat asks for structured output. It is nil where asking would do harm.
func (p *Provider) responseFormat(req llm.Request) *goopenai.ChatCompletionResponseFormat {
	var root map[string]any
	if json.Unmarshal(req.Schema, &root) != nil || root["type"] != "object" {
		return nil
	}
	if value, set := p.extra["response_format"]; set && value == nil {
		return nil
	}
	// DeepSeek refuses a schema. Most other servers turn it into a grammar, which leaves the model
	// no way to call a tool.
	mayCall := len(req.Tools) > 0 && req.Options.ToolChoice != "none"
	if p.dialect == deepSeek || mayCall && p.dialect != official && !reasoningModel.MatchString(req.Model) {
		return nil
	}
	return &goopenai.ChatCompletionResponseFormat{
		Type: goopenai.ChatCompletionResponseFormatTypeJSONSchema,
		JSONSchema: &goopenai.ChatCompletionResponseFormatJSONSchema{
			Name:   "result",
			Schema: req.Schema, // Raw, since a model writes properties in the order that they are listed.
			Strict: len(req.Schema) <= maxStrictSize && root["anyOf"] == nil && isStrict(root, 1),
		},
	}
}

// OpenAI refuses a strict schema that breaks its rules, and takes any other as a hint. So these
// stay on the safe side of its limits.
const (
	maxStrictSize  = 15_000
	maxStrictDepth = 10
	maxStrictEnum  = 250
)

var strictFormats = []any{"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}

// isStrict reports whether a schema has only the keywords that strict mode knows, and whether each
// of its objects requires all of its properties and allows no others.
func isStrict(value any, depth int) bool {
	schema, _ := value.(map[string]any)
	if _, isRef := schema["$ref"].(string); isRef {
		return len(schema) == 1
	}
	if depth > maxStrictDepth || schema["type"] == nil && schema["anyOf"] == nil {
		return false
	}
	if hasType(schema, "object") && !isClosed(schema) || hasType(schema, "array") && schema["items"] == nil {
		return false
	}
	for keyword, value := range schema {
		if !isStrictKeyword(keyword, value, depth) {
			return false
		}
	}
	return true
}

func isStrictKeyword(keyword string, value any, depth int) bool {
	list, _ := value.([]any)
	switch keyword {
	case "type", "title", "description", "required", "const", "pattern", "minItems", "maxItems",
		"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return true
	case "additionalProperties":
		return value == false
	case "enum":
		return len(list) <= maxStrictEnum
	case "format":
		return slices.Contains(strictFormats, value)
	case "items":
		return isStrict(value, depth+1)
	case "anyOf":
		return !slices.ContainsFunc(list, func(branch any) bool { return !isStrict(branch, depth) })
	case "properties", "$defs":
		children, _ := value.(map[string]any)
		for _, child := range children {
			if !isStrict(child, depth+1) {
				return false
			}
		}
		return true
	default:
		return false
	}
}

func hasType(schema map[string]any, name string) bool {
	types, _ := schema["type"].([]any)
	return schema["type"] == name || slices.Contains(types, any(name))
}

func isClosed(object map[string]any) bool {
	properties, _ := object["properties"].(map[string]any)
	required, _ := object["required"].([]any)
	for name := range properties {
		if !slices.Contains(required, any(name)) {
			return false
		}
	}
	return properties != nil && len(required) == len(properties) && object["additionalProperties"] == false
}
