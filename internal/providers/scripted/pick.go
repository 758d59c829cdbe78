package scripted

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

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
