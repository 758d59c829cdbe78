package openai

import (
	"bytes"
	"encoding/json"

	"github.com/dormouse/dormouse/llm/internal/draft"
)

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
