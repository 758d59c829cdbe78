package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

// usageGrace is how long to wait for usage, which follows the finish reason.
const usageGrace = 10 * time.Second

// A chatReply is what the chunks so far add up to.
type chatReply struct {
	draft        *draft.Draft
	calls        chatCalls
	reasoning    reasoningState
	refused      bool
	finishReason string
	usage        *llm.Usage
	// counted is the draft's size when the usage came.
	counted int
}

func newChatReply(onDelta func(llm.Delta)) *chatReply {
	d := draft.New(onDelta)
	return &chatReply{draft: d, calls: chatCalls{draft: d, byIndex: map[int]*chatCall{}, byID: map[string]*chatCall{}}}
}

// receiveChat reads chunks to the end. [DONE] alone does not end a reply: some servers send it after an
// error, and some never send it.
func receiveChat(ctx context.Context, stream *exchange.Stream, a *fallback.Attempt) (llm.Response, error) {
	r := newChatReply(a.OnDelta)
	for {
		data, err := stream.Event()
		if err != nil {
			r.calls.repair()
			if r.finishReason == "" && errors.Is(err, exchange.ErrDone) {
				r.finishReason = r.inferFinish(a.Request.Options.MaxTokens)
			}
			if r.finishReason == "" || ctx.Err() != nil {
				return llm.Response{Usage: r.usage}, err
			}
			if errors.Is(err, io.EOF) {
				stream.Drain()
			}
			return r.response(), nil
		}

		size, finished := r.draft.Size(), r.finishReason != ""
		if err := r.add(data); err != nil {
			return llm.Response{Usage: r.usage}, err
		}
		if r.draft.Size() > size {
			stream.Progress(exchange.Writing)
		}
		if !finished && r.finishReason != "" {
			stream.Linger(usageGrace)
		}
	}
}

// inferFinish is for gateways that end a good reply with usage and [DONE] alone. It returns "" unless
// the usage came last and every call is whole.
func (r *chatReply) inferFinish(maxTokens int) string {
	switch {
	case r.usage == nil || r.counted == 0 || r.counted < r.draft.Size():
		return ""
	case maxTokens > 0 && r.usage.OutputTokens >= int64(maxTokens):
		return llm.FinishLength
	case !r.calls.whole():
		return ""
	default:
		return "stop"
	}
}

func (r *chatReply) response() llm.Response {
	response := llm.Response{Message: r.draft.Message(), FinishReason: r.finishReason, Usage: r.usage}
	response.Message.Extra = r.reasoning.extra(response.Message.Reasoning)
	if r.refused {
		response.FinishReason = llm.FinishRefusal
	}
	return response
}

func (r *chatReply) add(data []byte) error {
	var c chunk
	if err := exchange.Decode(data, &c); err != nil {
		return err
	}
	usage := cmp.Or(c.Usage.usage(), c.Groq.Usage.usage())
	r.usage = cmp.Or(usage, r.usage)
	switch {
	case c.Error != nil:
		return exchange.Reported(c.Error)
	case c.Groq.Error != nil:
		return exchange.Reported(c.Groq.Error)
	case c.Object == "error":
		return exchange.Reported(data)
	}
	for _, choice := range c.Choices {
		if choice.Index != 0 {
			continue
		}
		if err := r.addChoice(choice); err != nil {
			return err
		}
	}
	if usage != nil {
		r.counted = r.draft.Size()
	}
	return r.draft.Err()
}

func (r *chatReply) addChoice(c choice) error {
	if c.Error != nil {
		return exchange.Reported(c.Error)
	}
	switch reason := strings.ToLower(c.FinishReason); {
	case slices.Contains([]string{"error", "abort", "insufficient_system_resource", "network_error"}, reason):
		return &llm.Error{Kind: llm.Transient, Message: "the server gave up on the reply: " + c.FinishReason}
	case strings.Contains(reason, "malformed_function_call"): // Gemini.
		return &llm.Error{Kind: llm.Malformed, Message: "the server could not read the model's tool call"}
	}
	r.finishReason = cmp.Or(c.FinishReason, r.finishReason)

	switch {
	case c.Delta != nil:
		r.addDelta(c.Delta)
	case c.Message != nil && r.draft.Size() == 0:
		for i := range c.Message.ToolCalls {
			c.Message.ToolCalls[i].Index = &i
		}
		r.addDelta(c.Message)
	}
	return nil
}

func (r *chatReply) addDelta(d *delta) {
	r.refused = r.refused || d.Refusal != ""
	r.reasoning.add(d, r.draft)
	r.draft.AddReasoning(string(d.Content.thinking))
	r.draft.AddContent(string(d.Content.text) + d.Refusal)
	for _, piece := range d.ToolCalls {
		r.calls.add(piece)
	}
}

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
