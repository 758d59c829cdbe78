// Package tokens estimates the size of a request without the model's tokenizer. It may not call a provider.
package tokens

import (
	"unicode"
	"unicode/utf8"

	"github.com/dormouse/dormouse/llm"
)

// What a chat template adds around each part.
const (
	perMessage    = 8
	perTool       = 64
	perAttachment = 100
)

// Prompt estimates what the model reads. It errs on the high side: by about half for English prose.
func Prompt(req llm.Request) int {
	n := count(string(req.Schema))
	for _, m := range req.Messages {
		n += Message(m)
	}
	for _, tool := range req.Tools {
		n += perTool + count(tool.Name) + count(tool.Description) + count(string(tool.Parameters))
	}
	return n
}

// Message estimates one message, as [Prompt] does.
func Message(m llm.Message) int {
	n := perMessage + count(m.Content) + count(m.Reasoning)
	for _, call := range m.ToolCalls {
		n += perMessage + count(call.Name) + count(call.Arguments)
	}
	return n + Attachments([]llm.Message{m})
}

// Attachments estimates all the attachments of a conversation.
func Attachments(messages []llm.Message) (n int) {
	for _, m := range messages {
		for _, attachment := range m.Attachments {
			n += Attachment(attachment)
		}
	}
	return n
}

// Attachment estimates a picture by its pixels, of which providers count up to 750 as a token, and a
// PDF by its pages, each of which a model reads both as text and as a picture.
func Attachment(a llm.Attachment) int {
	return perAttachment + a.Width*a.Height/560 + a.Pages*3000
}

// count does not just divide the length, since a table of numbers or a Chinese text has four times
// the tokens of English prose with as many characters.
func count(text string) int {
	const token = 6 // The sum is in sixths of one.
	sum := 0
	for _, r := range text {
		switch {
		case r >= utf8.RuneSelf:
			sum += utf8.RuneLen(r) * token / 2
		case r == ' ', unicode.IsLower(r):
			sum += token / 3
		default:
			sum += token
		}
	}
	return (sum + token - 1) / token
}
