// Package chat reads the messages of a chat prompt, as files and registries hold them.
package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/api"
)

var roles = map[string]string{
	"system": "system", "developer": "system",
	"user": "user", "human": "user",
	"assistant": "assistant", "ai": "assistant",
}

// Messages reads decoded JSON or YAML: a list of role and content, alone or under "messages".
func Messages(document any) ([]api.PromptMessage, error) {
	if object, ok := document.(map[string]any); ok && len(object) == 1 {
		document = object["messages"]
	}
	list, _ := document.([]any)
	if len(list) == 0 {
		return nil, errors.New("it is not a chat: write a list of messages, each with role and content")
	}
	messages := make([]api.PromptMessage, len(list))
	for i, item := range list {
		fields, _ := item.(map[string]any)
		given, _ := fields["role"].(string)
		role, known := roles[strings.ToLower(given)]
		if !known {
			return nil, fmt.Errorf("message %d has the role %.40q: use system, user or assistant", i+1, given)
		}
		content, ok := text(fields["content"])
		if !ok {
			return nil, fmt.Errorf("the content of message %d is not text: give a string, in quotes if it starts with a brace", i+1)
		}
		messages[i] = api.PromptMessage{Role: role, Content: content}
	}
	return messages, nil
}

// text reads a string, or a list of parts that are all text.
func text(content any) (string, bool) {
	parts, ok := content.([]any)
	if !ok {
		whole, ok := content.(string)
		return whole, ok
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		fields, _ := part.(map[string]any)
		texts[i], ok = fields["text"].(string)
		if !ok {
			return "", false
		}
	}
	return strings.Join(texts, "\n"), true
}
