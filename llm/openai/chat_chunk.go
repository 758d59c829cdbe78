package openai

import (
	"bytes"
	"encoding/json"

	"github.com/dormouse/dormouse/llm"
)

// A chunk is one payload of a stream. go-openai's own type drops errors and
// reasoning, and refuses shapes that compatible servers send.
type chunk struct {
	Choices []choice  `json:"choices"`
	Usage   chatUsage `json:"usage"`
	Error   optional  `json:"error"`
	Groq    struct {
		Usage chatUsage `json:"usage"`
		Error optional  `json:"error"`
	} `json:"x_groq"`
	// Object is "error" in older vLLM, whose errors have no key of that name.
	Object string `json:"object"`
}

type chatUsage struct {
	Prompt        int `json:"prompt_tokens"`
	Completion    int `json:"completion_tokens"`
	Total         int `json:"total_tokens"`
	PromptDetails struct {
		Cached     int `json:"cached_tokens"`
		CacheWrite int `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	// CacheCreation is how gateways in front of Anthropic state a cache write.
	CacheCreation int `json:"cache_creation_input_tokens"`
}

func (u chatUsage) usage() *llm.Usage {
	return counts{
		input: u.Prompt, output: u.Completion, total: u.Total, reasoning: u.CompletionDetails.Reasoning,
		cached: u.PromptDetails.Cached, cacheWrite: max(u.PromptDetails.CacheWrite, u.CacheCreation),
	}.usage()
}

type choice struct {
	Index int    `json:"index"`
	Delta *delta `json:"delta"`
	// Message stands for Delta when the server did not stream.
	Message      *delta   `json:"message"`
	FinishReason string   `json:"finish_reason"`
	Error        optional `json:"error"`
}

type delta struct {
	Content          content                      `json:"content"`
	Refusal          string                       `json:"refusal"`
	ReasoningContent *string                      `json:"reasoning_content"`
	Reasoning        string                       `json:"reasoning"`
	ReasoningDetails []map[string]json.RawMessage `json:"reasoning_details"`
	ToolCalls        []callDelta                  `json:"tool_calls"`
}

type callDelta struct {
	Index    *int   `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name      string    `json:"name"`
		Arguments arguments `json:"arguments"`
	} `json:"function"`
	ExtraContent optional `json:"extra_content"`
}

// optional is raw JSON for which null means absent.
type optional []byte

func (o *optional) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*o = bytes.Clone(data)
	}
	return nil
}

// arguments is a string of JSON or, from some servers, that JSON itself.
type arguments string

func (a *arguments) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(a))
	}
	*a = arguments(data)
	return nil
}

// content is a string, or a list of parts of text and of thinking.
type content struct {
	text, thinking []byte
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		var text string
		err := json.Unmarshal(data, &text)
		c.text = []byte(text)
		return err
	}
	var parts []struct {
		Text     string  `json:"text"`
		Thinking content `json:"thinking"`
	}
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		c.text = append(c.text, part.Text...)
		c.thinking = append(c.thinking, part.Thinking.text...)
	}
	return err
}
