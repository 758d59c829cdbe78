package anthropic

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// An event is one payload of a stream.
type event struct {
	Type         string `json:"type"`
	Index        int    `json:"index"`
	ContentBlock piece  `json:"content_block"`
	Delta        struct {
		piece
		stop
	} `json:"delta"`
	Message struct {
		Usage usage `json:"usage"`
	} `json:"message"`
	Usage usage `json:"usage"`
	Error any   `json:"error"`

	// A server that did not stream sends one event, of the type "message", which has these.
	Content []piece `json:"content"`
	stop
}

// A piece is the start of a block, or a delta that adds to one.
type piece struct {
	Type        string          `json:"type"`
	Text        string          `json:"text"`
	Thinking    string          `json:"thinking"`
	Signature   string          `json:"signature"`
	Data        string          `json:"data"`
	ID          string          `json:"id"`
	Name        string          `json:"name"`
	Input       json.RawMessage `json:"input"`
	PartialJSON string          `json:"partial_json"`
}

type stop struct {
	Reason  string `json:"stop_reason"`
	Details struct {
		Explanation string `json:"explanation"`
	} `json:"stop_details"`
}

// usage is cumulative, and a later event may leave out what an earlier one had.
type usage struct {
	Input      int64 `json:"input_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
	Output     int64 `json:"output_tokens"`
	Details    struct {
		Thinking int64 `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
}

func (u *usage) update(later usage) {
	u.Input, u.Output = cmp.Or(later.Input, u.Input), cmp.Or(later.Output, u.Output)
	u.CacheRead, u.CacheWrite = cmp.Or(later.CacheRead, u.CacheRead), cmp.Or(later.CacheWrite, u.CacheWrite)
	u.Details = cmp.Or(later.Details, u.Details)
}

// total counts the cached tokens in the input, which the API does not.
func (u *usage) total() *llm.Usage {
	if *u == (usage{}) {
		return nil
	}
	return &llm.Usage{
		InputTokens: u.Input + u.CacheRead + u.CacheWrite, CachedTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite,
		OutputTokens: u.Output, ReasoningTokens: u.Details.Thinking,
	}
}

// A block is a part of the reply, as far as it has come.
type block struct {
	start               piece
	call                *draft.Call
	length              int
	thinking, signature strings.Builder
}

// A reply is what the events so far add up to.
type reply struct {
	draft   *draft.Draft
	blocks  []*block
	byIndex map[int]*block
	stop    stop
	usage   usage
}

// add takes one event, and says how far the reply has come.
func (r *reply) add(data []byte) (exchange.Stage, error) {
	var e event
	if err := exchange.Decode(data, &e); err != nil {
		return exchange.Ended, err
	}
	if e.Error != nil {
		return exchange.Ended, exchange.Reported(data)
	}
	r.usage.update(e.Message.Usage)
	r.usage.update(e.Usage)
	switch e.Type {
	case "content_block_start":
		r.begin(e.Index, e.ContentBlock)
	case "content_block_delta":
		if r.byIndex[e.Index] == nil {
			return exchange.Ended, &llm.Error{Kind: llm.Transient, Message: "the server added to a block that it had not begun"}
		}
		r.write(r.byIndex[e.Index], e.Delta.piece)
	case "message_delta":
		r.stop = cmp.Or(e.Delta.stop, r.stop)
	case "message_stop":
		return exchange.Ended, nil
	case "message":
		for i, whole := range e.Content {
			r.begin(i, whole)
		}
		r.stop = e.stop
		return exchange.Ended, nil
	}
	if len(r.blocks) > 0 && r.blocks[len(r.blocks)-1].start.Type == "thinking" {
		return exchange.Thinking, nil
	}
	return exchange.Writing, nil
}

func (r *reply) begin(index int, start piece) {
	b := &block{start: start}
	r.blocks = append(r.blocks, b)
	r.byIndex[index] = b
	r.draft.Charge(draft.BlockSize + len(start.Data) + len(start.ID) + len(start.Name) + len(start.Input))
	if start.Type == "tool_use" {
		b.call = r.draft.AddCall()
		b.call.ID, b.call.Name = start.ID, start.Name
	}
	r.write(b, start)
}

func (r *reply) write(b *block, p piece) {
	switch b.start.Type {
	case "text":
		b.length += len(p.Text)
		r.draft.AddContent(p.Text)
	case "thinking":
		b.thinking.WriteString(p.Thinking)
		b.signature.WriteString(p.Signature)
		r.draft.AddReasoning(p.Thinking)
		r.draft.Charge(len(p.Signature))
	case "tool_use":
		r.draft.AddArguments(b.call, p.PartialJSON)
	}
}

// response returns the whole reply, whose thinking is bound to the prefix.
func (r *reply) response(prefix string) (llm.Response, error) {
	response := llm.Response{FinishReason: r.stop.Reason, Usage: r.usage.total()}
	switch r.stop.Reason {
	case "end_turn", "stop_sequence", "tool_use":
	case "schema_enforcement_failed":
		return llm.Response{Usage: response.Usage}, &llm.Error{Kind: llm.Malformed, Message: "the server could not hold the reply to its schema"}
	case llm.FinishRefusal:
		if !slices.ContainsFunc(r.blocks, func(b *block) bool { return b.length > 0 }) {
			r.draft.AddContent(r.stop.Details.Explanation)
		}
	default:
		if response.Ending() == llm.Complete { // Only the three reasons above mean a whole reply.
			response.FinishReason = llm.FinishIncomplete
		}
	}
	for _, b := range r.blocks {
		if b.call != nil && b.call.Arguments() == "" { // A tool with no parameters gets no deltas.
			r.draft.AddArguments(b.call, string(b.start.Input))
		}
	}
	response.Message = r.draft.Message()
	if layout := r.layout(); slices.ContainsFunc(layout, func(b draft.Block) bool { return b.Reasoning != nil }) {
		response.Message.Extra, _ = json.Marshal(messageExtra{Prefix: prefix, Blocks: layout}) // It holds only strings and numbers.
	}
	return response, nil
}

// layout leaves out thinking that was cut before it was signed.
func (r *reply) layout() (layout draft.Layout) {
	for _, b := range r.blocks {
		var signed object
		switch b.start.Type {
		case "text", "tool_use":
			layout = append(layout, draft.Block{Call: b.call != nil, Length: b.length})
		case "redacted_thinking":
			signed = object{"type": b.start.Type, "data": b.start.Data}
		case "thinking":
			if b.signature.Len() > 0 {
				signed = object{"type": b.start.Type, "thinking": b.thinking.String(), "signature": b.signature.String()}
			}
		}
		if signed != nil {
			data, _ := json.Marshal(signed) // It holds only strings.
			layout = append(layout, draft.Block{Reasoning: data})
		}
	}
	return layout
}
