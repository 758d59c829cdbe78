package openai

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// An event is one payload of a stream of the Responses API. Items stay raw, as go-openai's own type
// drops the encrypted reasoning and the phase.
type event struct {
	Type        string   `json:"type"`
	OutputIndex int      `json:"output_index"`
	Delta       any      `json:"delta"`
	Item        optional `json:"item"`
	Response    outcome  `json:"response"`
	Error       optional `json:"error"`
	// Object is "response" in the body of a server that did not stream.
	Object string `json:"object"`
}

// An outcome is a response as its last event states it.
type outcome struct {
	Status            string                             `json:"status"`
	Error             optional                           `json:"error"`
	IncompleteDetails goopenai.ResponseIncompleteDetails `json:"incomplete_details"`
	Output            []json.RawMessage                  `json:"output"`
	Usage             *goopenai.ResponseUsage            `json:"usage"`
}

// An item is reasoning, a message or a call.
type item struct {
	Type             string `json:"type"`
	ID               string `json:"id"`
	Phase            string `json:"phase"`
	Content, Summary []struct{ Type, Text, Refusal string }
	EncryptedContent string    `json:"encrypted_content"`
	CallID           string    `json:"call_id"`
	Name             string    `json:"name"`
	Arguments        arguments `json:"arguments"`
}

// A slot is an item of the reply, as far as it has come.
type slot struct {
	item
	raw   json.RawMessage
	call  *draft.Call
	wrote int // It counts the bytes of text or reasoning.
}

// A responsesReply is what the events so far add up to.
type responsesReply struct {
	draft   *draft.Draft
	slots   []*slot
	byIndex map[int]*slot
	refused bool

	finishReason string
	usage        *llm.Usage
}

// add takes one event, and says how far the reply has come.
func (r *responsesReply) add(data []byte) (exchange.Stage, error) {
	switch err := r.addEvent(data); {
	case r.finishReason != "":
		return exchange.Ended, err
	case len(r.slots) > 0 && r.slots[len(r.slots)-1].Type == "reasoning":
		return exchange.Thinking, err
	default:
		return exchange.Writing, err
	}
}

func (r *responsesReply) addEvent(data []byte) error {
	var e event
	if err := exchange.Decode(data, &e); err != nil {
		return err
	}
	delta, _ := e.Delta.(string) // Events that we do not know may have any other.
	switch e.Type {
	case "response.output_item.added":
		return r.setItem(e.OutputIndex, e.Item, false)
	case "response.output_item.done":
		return r.setItem(e.OutputIndex, e.Item, true)
	case "response.output_text.delta":
		r.addText(r.slot(e.OutputIndex), delta)
	case "response.refusal.delta":
		r.refused = true
		r.addText(r.slot(e.OutputIndex), delta)
	case "response.reasoning_summary_part.added":
		if s := r.slot(e.OutputIndex); s.wrote > 0 {
			r.addReasoning(s, "\n\n")
		}
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		r.addReasoning(r.slot(e.OutputIndex), delta)
	case "response.function_call_arguments.delta":
		r.draft.AddArguments(r.callOf(r.slot(e.OutputIndex)), delta)
	case "response.completed", "response.incomplete", "response.failed":
		e.Response.Status = cmp.Or(e.Response.Status, strings.TrimPrefix(e.Type, "response."))
		return r.end(e.Response)
	case "error":
		return exchange.Reported(data)
	case "":
		if e.Object == "response" {
			return r.addWhole(data)
		}
		if e.Error != nil {
			return exchange.Reported(data)
		}
	}
	return nil
}

// addWhole takes the body of a server that did not stream.
func (r *responsesReply) addWhole(data []byte) error {
	var whole outcome
	if err := exchange.Decode(data, &whole); err != nil {
		return err
	}
	return r.end(whole)
}

func (r *responsesReply) slot(index int) *slot {
	if r.byIndex[index] == nil {
		r.byIndex[index] = new(slot)
		r.slots = append(r.slots, r.byIndex[index])
		r.draft.Charge(draft.BlockSize)
	}
	return r.byIndex[index]
}

func (r *responsesReply) callOf(s *slot) *draft.Call {
	if s.call == nil {
		s.call = r.draft.AddCall()
	}
	return s.call
}

func (r *responsesReply) addText(s *slot, text string) {
	s.wrote += len(text)
	r.draft.AddContent(text)
}

func (r *responsesReply) addReasoning(s *slot, text string) {
	s.wrote += len(text)
	r.draft.AddReasoning(text)
}

// setItem takes an item as it begins or ends. One that ends supplies what no delta has.
func (r *responsesReply) setItem(index int, raw []byte, done bool) error {
	s := r.slot(index)
	if err := exchange.Decode(raw, &s.item); err != nil {
		return err
	}
	if s.Type == "function_call" {
		call := r.callOf(s)
		call.ID, call.Name = s.CallID, s.Name
	}
	if !done {
		return nil
	}
	s.raw = raw
	r.draft.Charge(len(s.EncryptedContent) + len(s.ID) + len(s.CallID) + len(s.Name))

	var text []string
	for _, part := range slices.Concat(s.Summary, s.Content) {
		r.refused = r.refused || part.Type == "refusal"
		text = append(text, part.Text+part.Refusal)
	}
	switch {
	case s.call != nil && s.call.Arguments() == "":
		r.draft.AddArguments(s.call, string(s.Arguments))
	case s.call != nil && s.Arguments != "":
		s.call.SetArguments(string(s.Arguments))
	case s.Type == "message" && s.wrote == 0:
		r.addText(s, strings.Join(text, ""))
	case s.Type == "reasoning" && s.wrote == 0:
		r.addReasoning(s, strings.Join(text, "\n\n"))
	}
	return nil
}

func (r *responsesReply) end(o outcome) error {
	if u := o.Usage; u != nil {
		input := cmp.Or(u.InputTokensDetails, new(goopenai.ResponseInputTokensDetails))
		output := cmp.Or(u.OutputTokensDetails, new(goopenai.ResponseOutputTokensDetails))
		r.usage = counts{
			input: u.InputTokens, output: u.OutputTokens, total: u.TotalTokens,
			cached: input.CachedTokens, cacheWrite: input.CacheWriteTokens, reasoning: output.ReasoningTokens,
		}.usage()
	}
	if o.Error != nil {
		return exchange.Reported(o.Error)
	}
	if len(r.slots) == 0 { // The server has sent nothing else.
		for i, raw := range o.Output {
			if err := r.setItem(i, raw, true); err != nil {
				return err
			}
		}
	}
	switch reason := o.IncompleteDetails.Reason; {
	case o.Status != "completed" && o.Status != "incomplete":
		return errors.New("the server gave up on the reply: " + o.Status)
	case r.refused:
		r.finishReason = llm.FinishRefusal
	case o.Status == "completed":
		r.finishReason = o.Status
	case llm.EndingOf(reason) == llm.Complete:
		r.finishReason = llm.FinishIncomplete
	default:
		r.finishReason = reason
	}
	return nil
}

func (r *responsesReply) response() llm.Response {
	message := r.draft.Message()
	if layout := r.layout(); slices.ContainsFunc(layout, func(b draft.Block) bool { return b.Reasoning != nil || b.Phase != "" }) {
		message.Extra, _ = json.Marshal(responsesExtra{layout}) // All of it was decoded from JSON.
	}
	return llm.Response{Message: message, FinishReason: r.finishReason, Usage: r.usage}
}

// layout keeps the reasoning only if all of it can be given back. Without its content, encrypted or not, the
// server would look for an item among those that it has stored, and find none.
func (r *responsesReply) layout() (layout draft.Layout) {
	whole := !slices.ContainsFunc(r.slots, func(s *slot) bool {
		return s.Type == "reasoning" && (s.raw == nil || s.EncryptedContent == "" && len(s.Content) == 0)
	})
	for _, s := range r.slots {
		switch {
		case s.call != nil:
			layout = append(layout, draft.Block{ID: s.ID, Call: true})
		case s.Type == "message":
			layout = append(layout, draft.Block{ID: s.ID, Phase: s.Phase, Length: s.wrote})
		case s.Type == "reasoning" && whole:
			layout = append(layout, draft.Block{ID: s.ID, Reasoning: s.raw})
		}
	}
	return layout
}
