package ollama

import (
	"cmp"
	"encoding/json"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// A chunk is one line of a stream.
type chunk struct {
	Message      message `json:"message"`
	Done         bool    `json:"done"`
	DoneReason   string  `json:"done_reason"`
	InputTokens  int64   `json:"prompt_eval_count"`
	OutputTokens int64   `json:"eval_count"`
	Error        any     `json:"error"`
}

// receive reads a stream up to the chunk that says it is done.
func receive(call *exchange.Call, onDelta func(llm.Delta)) (llm.Response, error) {
	reply := draft.New(onDelta)
	for {
		c, err := next(call)
		if err != nil {
			return llm.Response{}, err
		}
		size := reply.Size()
		c.addTo(reply)
		if err := reply.Err(); err != nil {
			return llm.Response{}, err
		}
		if reply.Size() > size {
			call.Progress()
		}
		if c.Done {
			call.Drain()
			return llm.Response{Message: reply.Message(), FinishReason: cmp.Or(c.DoneReason, "stop"), Usage: c.usage()}, nil
		}
	}
}

func next(call *exchange.Call) (chunk, error) {
	var c chunk
	line, err := call.Line()
	if err != nil || len(line) == 0 {
		return c, err
	}
	if err := json.Unmarshal(line, &c); err != nil {
		return c, &llm.Error{Kind: llm.Transient, Message: "the server sent a chunk that cannot be read: " + err.Error()}
	}
	if c.Error != nil {
		return c, exchange.Reported(line)
	}
	return c, nil
}

func (c chunk) addTo(reply *draft.Draft) {
	reply.AddReasoning(c.Message.Thinking)
	reply.AddContent(c.Message.Content)
	for _, whole := range c.Message.ToolCalls {
		call := reply.AddCall()
		call.ID, call.Name = whole.ID, whole.Function.Name
		reply.Charge(len(call.ID) + len(call.Name))
		reply.AddArguments(call, string(whole.Function.Arguments))
	}
}

func (c chunk) usage() *llm.Usage {
	if c.InputTokens+c.OutputTokens == 0 {
		return nil
	}
	return &llm.Usage{InputTokens: c.InputTokens, OutputTokens: c.OutputTokens}
}
