package draft

import (
	"encoding/json"
	"iter"

	"github.com/dormouse/dormouse/llm"
)

// A Layout is the order of a reply's blocks, for an API that wants them back as they came. It holds the
// signed reasoning, and only points at the text and the calls, which the message has.
type Layout []Block

// A Block is reasoning, a call, or else text.
type Block struct {
	// Reasoning is the block as the server sent it.
	Reasoning json.RawMessage `json:"reasoning,omitempty"`
	Call      bool            `json:"call,omitempty"`
	// Length is how many bytes of the message's content are this block's.
	Length int `json:"length,omitempty"`
	// ID and Phase are an item's in the Responses API.
	ID    string `json:"id,omitempty"`
	Phase string `json:"phase,omitempty"`
}

// A Filled is a block with its share of a message.
type Filled struct {
	Block
	Text     string
	ToolCall llm.ToolCall
}

// Plain returns the layout of a message of which nothing else is known: its text, and then its calls.
func Plain(m llm.Message) Layout {
	layout := Layout{{Length: len(m.Content)}}
	for range m.ToolCalls {
		layout = append(layout, Block{Call: true})
	}
	return layout
}

// Fits reports whether a message is still the one that the layout was made of.
func (l Layout) Fits(m llm.Message) bool {
	length, calls := 0, 0
	for _, block := range l {
		if block.Length < 0 {
			return false
		}
		length += block.Length
		if block.Call {
			calls++
		}
	}
	return len(l) > 0 && length == len(m.Content) && calls == len(m.ToolCalls)
}

// Fill yields the blocks of a message that the layout fits.
func (l Layout) Fill(m llm.Message) iter.Seq[Filled] {
	return func(yield func(Filled) bool) {
		text, calls := m.Content, m.ToolCalls
		for _, block := range l {
			filled := Filled{Block: block, Text: text[:block.Length]}
			text = text[block.Length:]
			if block.Call {
				filled.ToolCall = calls[0]
				calls = calls[1:]
			}
			if !yield(filled) {
				return
			}
		}
	}
}
