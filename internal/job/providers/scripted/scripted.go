// Package scripted is a provider that needs no model: it reads its replies from a
// YAML or JSON file, for demos and for tests of your own agents.
//
// The file is a list of replies, or a map with that list under "replies" and a
// "pace" at which to stream each word:
//
//	pace: 15ms
//	replies:
//	  - reasoning: I should compute this.
//	    code: await local.send(str(6 * 7))
//	  - content: Done.
//
// Code is a cell or a list of cells, each one call of the python tool. For any
// other tool, give "tool" and "arguments". A reply with "when" answers only a
// prompt that holds that text, so one script can serve each task of a chain:
//
//	replies:
//	  - when: Summarise
//	    content: Dormice sleep a lot.
//	  - when: Translate
//	    content: Les loirs dorment beaucoup.
package scripted

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
)

// A Provider is an [llm.Provider] whose model names are paths of scripts.
//
// It keeps no state. A request that holds n assistant messages gets reply n+1,
// so a conversation keeps its place through retries and restarts.
type Provider struct{}

var _ llm.Provider = (*Provider)(nil)

// New returns a provider.
func New() *Provider { return &Provider{} }

// URL stands in usage records for a script, whose requests go nowhere.
const URL = "scripted:"

// URL implements [llm.Provider].
func (*Provider) URL() string { return URL }

// Check implements [llm.Checker], by reading the script.
func (*Provider) Check(_ context.Context, model string) error {
	_, err := load(model)
	return err
}

// Generate implements [llm.Provider]. It reports no usage.
func (*Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	if err := ctx.Err(); err != nil {
		return llm.Response{}, err
	}
	script, err := load(req.Model)
	if err != nil {
		return llm.Response{}, &llm.Error{Kind: llm.Permanent, Message: fmt.Sprintf("script %s: %v", req.Model, err)}
	}

	message, err := script.pick(req.Messages)
	if err != nil {
		return llm.Response{}, &llm.Error{Kind: llm.Permanent, Message: fmt.Sprintf("script %s %v", req.Model, err)}
	}

	response := llm.Response{Message: message, FinishReason: "stop"}
	if len(response.Message.ToolCalls) > 0 {
		response.FinishReason = "tool_calls"
	}
	if onDelta != nil {
		if err := stream(ctx, response.Message, script.pace, onDelta); err != nil {
			return llm.Response{}, err
		}
	}
	return response, nil
}

// stream reports each part of a message whole or, at a pace, word by word.
func stream(ctx context.Context, m llm.Message, pace time.Duration, onDelta func(llm.Delta)) error {
	parts := []llm.Delta{{Kind: llm.DeltaReasoning, Text: m.Reasoning}, {Kind: llm.DeltaContent, Text: m.Content}}
	for i, call := range m.ToolCalls {
		parts = append(parts, llm.Delta{Kind: llm.DeltaArguments, Call: i, Text: call.Arguments})
	}
	for _, part := range parts {
		if pace == 0 && part.Text != "" {
			onDelta(part)
			continue
		}
		for word := range strings.SplitAfterSeq(part.Text, " ") {
			if word == "" {
				continue
			}
			onDelta(llm.Delta{Kind: part.Kind, Call: part.Call, Text: word})
			select {
			case <-time.After(pace):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// pick chooses the reply to a conversation. The latest prompt that a "when" matches is answered by
// the replies with that "when", in turn. Past those, or with no match, the replies without one
// take their turns from the conversation's start.
func (s script) pick(conversation []llm.Message) (llm.Message, error) {
	for i, m := range slices.Backward(conversation) {
		if when := s.matching(m); when != "" {
			if group, n := s.group(when), answered(conversation[i:]); n < len(group) {
				return group[n], nil
			}
			break
		}
	}
	group, n := s.group(""), answered(conversation)
	switch {
	case n < len(group):
		return group[n], nil
	case len(group) < len(s.replies):
		return llm.Message{}, errors.New(`has no reply left whose "when" is in the prompt; add one`)
	default:
		return llm.Message{}, fmt.Errorf("has no reply %d; add one, or start a new session", n+1)
	}
}

// matching returns the first "when" that a prompt holds, or "".
func (s script) matching(m llm.Message) string {
	if m.Role != llm.RoleUser && m.Role != llm.RoleSystem {
		return ""
	}
	for _, r := range s.replies {
		if r.when != "" && strings.Contains(m.Content, r.when) {
			return r.when
		}
	}
	return ""
}

func (s script) group(when string) (group []llm.Message) {
	for _, r := range s.replies {
		if r.when == when {
			group = append(group, r.Message)
		}
	}
	return group
}

func answered(conversation []llm.Message) (n int) {
	for _, m := range conversation {
		if m.Role == llm.RoleAssistant {
			n++
		}
	}
	return n
}
