package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"reflect"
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
	// sizeAtUsage is the draft's size when the usage came.
	sizeAtUsage int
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
	case r.usage == nil || r.sizeAtUsage == 0 || r.sizeAtUsage < r.draft.Size():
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
		r.sizeAtUsage = r.draft.Size()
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

// chatCalls puts tool calls together from their pieces. Servers disagree on how a piece points at its
// call, and on whether it adds to the arguments or states them again.
type chatCalls struct {
	draft   *draft.Draft
	all     []*chatCall
	byIndex map[int]*chatCall
	byID    map[string]*chatCall
	latest  *chatCall
}

type chatCall struct {
	*draft.Call
	// first and last are the first and the latest piece of the arguments, and pieces counts them all.
	first, last string
	pieces      int
}

func (c *chatCalls) add(piece callDelta) {
	call, text := c.find(piece), string(piece.Function.Arguments)
	switch {
	case call != nil && call.isRestatedBy(piece):
		text = ""
	case call == nil || call.isFollowedBy(piece):
		call = &chatCall{Call: c.draft.AddCall()}
		c.all = append(c.all, call)
	}
	c.latest = call
	if piece.Index != nil {
		c.byIndex[*piece.Index] = call
	}
	if call.ID == "" && piece.ID != "" {
		call.ID = piece.ID
		c.byID[piece.ID] = call
		c.draft.Charge(len(piece.ID))
	}
	if call.Name == "" {
		call.Name = piece.Function.Name
		c.draft.Charge(len(call.Name))
	}
	if piece.ExtraContent != nil {
		call.Extra = json.RawMessage(piece.ExtraContent)
		c.draft.Charge(len(call.Extra))
	}
	if text != "" {
		call.first = cmp.Or(call.first, text)
		call.last = text
		call.pieces++
		c.draft.AddArguments(call.Call, text)
	}
}

// find returns the call that a piece points at, if any. Gemini sends no index.
func (c *chatCalls) find(piece callDelta) *chatCall {
	switch {
	case piece.Index != nil:
		return c.byIndex[*piece.Index]
	case piece.ID != "":
		return c.byID[piece.ID]
	default:
		return c.latest
	}
}

// contradicts reports whether a piece has another id or another name than the call.
func (c *chatCall) contradicts(piece callDelta) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(piece.ID, c.ID) || differ(piece.Function.Name, c.Name) && draft.IsObject(c.stated())
}

// isRestatedBy reports whether a piece has nothing to add to a call that is whole. Two calls that are
// alike, each in one piece and with no id, are two.
func (c *chatCall) isRestatedBy(piece callDelta) bool {
	text := string(piece.Function.Arguments)
	if !draft.IsObject(text) || !draft.IsObject(c.stated()) || c.contradicts(piece) {
		return false
	}
	if c.ID == "" && c.pieces == 1 && piece.Function.Name != "" {
		return false
	}
	var had, got any
	_ = json.Unmarshal([]byte(c.stated()), &had) // Both are valid.
	_ = json.Unmarshal([]byte(text), &got)
	return text == noArguments || reflect.DeepEqual(had, got)
}

// isFollowedBy reports whether a piece is a new call in the place of this one, as from servers that give
// each call index 0. A name alone is no sign of that, because other servers repeat it in each piece.
func (c *chatCall) isFollowedBy(piece callDelta) bool {
	if c.contradicts(piece) {
		return true
	}
	anonymous := piece.Index == nil && piece.ID == ""
	opens := strings.HasPrefix(string(piece.Function.Arguments), "{") && c.Arguments() != noArguments
	return piece.Function.Name != "" && (opens || anonymous) && draft.IsObject(c.stated())
}

// noArguments is what some servers begin each call with, before they know its arguments.
const noArguments = "{}"

// stated returns the arguments so far, without a [noArguments] that others have followed.
func (c *chatCall) stated() string {
	if c.first == noArguments && c.pieces > 1 {
		return strings.TrimPrefix(c.Arguments(), noArguments)
	}
	return c.Arguments()
}

// repair corrects the arguments whose pieces, once joined, are no object, if the pieces show what was meant.
func (c *chatCalls) repair() {
	for _, call := range c.all {
		switch {
		case draft.IsObject(call.stated()):
			call.SetArguments(call.stated())
		case draft.IsObject(call.last) && len(call.first) > 1 && strings.HasPrefix(call.last, call.first):
			call.SetArguments(call.last) // The last piece has stated all of them.
		}
	}
}

// whole reports whether every call's arguments are an object.
func (c *chatCalls) whole() bool {
	return !slices.ContainsFunc(c.all, func(call *chatCall) bool { return !draft.IsObject(call.Arguments()) })
}

// messageExtra is what this provider keeps in a message's Extra.
type messageExtra struct {
	// Source is absent in the common case: some reasoning, in reasoning_content.
	Source  reasoningSource `json:"reasoning_from,omitempty"`
	Details json.RawMessage `json:"reasoning_details,omitempty"`
}

// A reasoningSource is the field in which a message's reasoning came.
type reasoningSource string

const (
	fromReasoningContent reasoningSource = "reasoning_content"
	fromReasoning        reasoningSource = "reasoning"
	fromContent          reasoningSource = "content"
)

// reasoningState gathers what it takes to give a reply's reasoning back.
type reasoningState struct {
	source  reasoningSource
	details []detail
}

// A detail is one block of OpenRouter's reasoning_details.
type detail = map[string]json.RawMessage

func (s *reasoningState) add(d *delta, reply *draft.Draft) {
	// A server that fills both fields puts the same text in each.
	switch {
	case d.Reasoning != "":
		s.source = fromReasoning
		reply.AddReasoning(d.Reasoning)
	case d.ReasoningContent != nil && (s.source == "" || *d.ReasoningContent != ""):
		s.source = fromReasoningContent
		reply.AddReasoning(*d.ReasoningContent)
	}
	for _, piece := range d.ReasoningDetails {
		if len(piece) > 0 {
			reply.Charge(s.addDetail(piece))
		}
	}
}

// addDetail joins the pieces of one block again, since its signature covers the
// whole text. It returns how many bytes more are kept.
func (s *reasoningState) addDetail(piece detail) (size int) {
	if len(s.details) == 0 || !continues(piece, s.details[len(s.details)-1]) {
		s.details = append(s.details, detail{})
	}
	block := s.details[len(s.details)-1]
	for key, value := range piece {
		old, had := block[key]
		switch {
		case !had:
			block[key] = value
			size += len(key)
		case (key == "text" || key == "summary") && isString(old) && isString(value):
			block[key] = append(old[:len(old)-1], value[1:]...) // Drop the quotes between them.
		case isBlank(old):
			block[key] = value
		}
		size += len(block[key]) - len(old)
	}
	return size
}

func continues(piece, block detail) bool {
	kind := string(piece["type"])
	return (kind == `"reasoning.text"` || kind == `"reasoning.summary"`) && kind == string(block["type"]) &&
		bytes.Equal(piece["index"], block["index"]) && isBlank(block["signature"])
}

func isString(value json.RawMessage) bool { return len(value) > 0 && value[0] == '"' }

func isBlank(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null" || string(value) == `""`
}

// extra returns the Extra of a message with this reasoning, or nil for none.
func (s *reasoningState) extra(reasoning string) json.RawMessage {
	extra := messageExtra{Source: s.source}
	switch {
	case reasoning != "" && s.source == fromReasoningContent:
		extra.Source = ""
	case reasoning != "" && s.source == "":
		extra.Source = fromContent
	}
	if extra.Source == "" && len(s.details) == 0 {
		return nil
	}
	// Neither can fail: all of it was decoded from JSON.
	if len(s.details) > 0 {
		extra.Details, _ = json.Marshal(s.details)
	}
	data, _ := json.Marshal(extra)
	return data
}
