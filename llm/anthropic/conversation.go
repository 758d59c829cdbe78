package anthropic

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"hash"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

// messageExtra is what a reply with thinking keeps in its message's Extra.
//
// A signature binds thinking to the system prompt, the tools and every earlier message, and the API
// refuses it after any other. Compaction, a new briefing and a picture that is no longer shown all change
// those. So each reply keeps their digest, and its thinking goes back only while that still holds.
type messageExtra struct {
	Prefix string       `json:"anthropic_prefix"`
	Blocks draft.Layout `json:"anthropic"`
}

// aboutSignatures matches a refusal of past thinking, as when another account's key cannot verify it.
var aboutSignatures = regexp.MustCompile("(?i)signature|thinking`? block|redacted_thinking")

type message struct {
	Role    llm.Role `json:"role"`
	Content []any    `json:"content"`
}

// A conversation is a request's messages as the API takes them: the user and the model take turns, the
// user goes first and last, and a tool's result is the user's.
type conversation struct {
	system   string
	messages []message
	digest   hash.Hash
}

func newConversation(a *fallback.Attempt, tools []object) *conversation {
	var system []string
	var rest []llm.Message
	for _, m := range portable.Messages(a.Request.Messages, portable.PlainID) {
		if m.Role == llm.RoleSystem {
			system = append(system, m.Content)
		} else {
			rest = append(rest, m)
		}
	}
	if len(rest) == 0 { // A template may have nothing but a system prompt.
		rest = []llm.Message{{Role: llm.RoleUser, Content: strings.Join(system, "\n\n")}}
		system = nil
	}

	c := &conversation{system: strings.Join(system, "\n\n"), digest: sha256.New()}
	_ = json.NewEncoder(c.digest).Encode([]any{c.system, tools}) // What cannot be encoded fails the request.
	if rest[0].Role == llm.RoleAssistant {
		c.add(llm.RoleUser, textBlock("Begin."))
	}
	for _, m := range rest {
		switch m.Role {
		case llm.RoleAssistant:
			c.addReply(a, m)
		case llm.RoleTool:
			c.add(llm.RoleUser, object{"type": "tool_result", "tool_use_id": m.ToolCallID, "content": userBlocks(m)})
		default:
			for _, block := range userBlocks(m) {
				c.add(llm.RoleUser, block)
			}
		}
	}
	if rest[len(rest)-1].Role == llm.RoleAssistant {
		c.add(llm.RoleUser, textBlock("Go on."))
	}
	return c
}

// prefix is the digest of the conversation so far.
func (c *conversation) prefix() string { return hex.EncodeToString(c.digest.Sum(nil)[:16]) }

func (c *conversation) add(role llm.Role, block any) {
	if len(c.messages) == 0 || c.messages[len(c.messages)-1].Role != role {
		c.messages = append(c.messages, message{Role: role})
		c.digest.Write([]byte(role))
	}
	last := &c.messages[len(c.messages)-1]
	last.Content = append(last.Content, block)
	data, _ := json.Marshal(block) // What cannot be encoded fails the request.
	c.digest.Write(data)
}

func (c *conversation) addReply(a *fallback.Attempt, m llm.Message) {
	var extra messageExtra
	_ = json.Unmarshal(m.Extra, &extra) // Another API's state is not ours to send.
	layout := extra.Blocks
	if !layout.Fits(m) || extra.Prefix != c.prefix() || !a.Use(fallback.Feature{Name: extra.Prefix, Pattern: aboutSignatures}) {
		layout = draft.Plain(m)
	}
	endsInThinking := false
	for block := range layout.Fill(m) {
		switch {
		case block.Reasoning != nil:
			c.add(llm.RoleAssistant, block.Reasoning)
		case block.Call:
			call := block.ToolCall
			c.add(llm.RoleAssistant, object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": json.RawMessage(call.Arguments)})
		case portable.Blank(block.Text):
			continue
		default:
			c.add(llm.RoleAssistant, textBlock(block.Text))
		}
		endsInThinking = block.Reasoning != nil
	}
	if endsInThinking { // The API refuses a message that ends so.
		c.add(llm.RoleAssistant, textBlock(portable.Empty))
	}
}

func textBlock(text string) object { return object{"type": "text", "text": text} }

func userBlocks(m llm.Message) []object {
	return portable.Parts(m, textBlock, func(a llm.Attachment) object {
		source := object{"type": "base64", "media_type": a.MediaType, "data": base64.StdEncoding.EncodeToString(a.Data)}
		if a.MediaType == llm.PDF {
			return object{"type": "document", "source": source}
		}
		return object{"type": "image", "source": source}
	})
}
