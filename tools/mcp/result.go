package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxText is the most of a result, in bytes, that reaches a model.
const maxText = 100_000

// Result is what a tool answered.
type Result struct {
	// Text is valid UTF-8 of at most 100 KB. Notes in square brackets stand for what was cut, and
	// for parts that are not text.
	Text string
	// IsError means that the call failed, and Text says why.
	IsError bool
}

func failure(text string) Result {
	return Result{Text: capped(text), IsError: true}
}

type attachKey struct{}

// WithAttachments returns a context under which a successful call gives each picture or other binary part
// of its result to attach. That returns the text that stands for the part, or why it is not shown.
func WithAttachments(ctx context.Context, attach func(data []byte) (label string, _ error)) context.Context {
	return context.WithValue(ctx, attachKey{}, attach)
}

// attacher may be nil, and then nothing is shown.
type attacher func(data []byte) (string, error)

func attacherOf(ctx context.Context) attacher {
	attach, _ := ctx.Value(attachKey{}).(func([]byte) (string, error))
	return attach
}

func (attach attacher) describe(what, mediaType string, data []byte) string {
	if attach == nil {
		return notShown(what, mediaType, data)
	}
	label, err := attach(data)
	if err != nil {
		return fmt.Sprintf("[%s, %s, %d bytes: not shown, as %v]", what, mediaType, len(data), err)
	}
	return label
}

func textOf(reply *sdk.CallToolResult, attach attacher) string {
	var parts []string
	hasText := false
	for _, content := range reply.Content {
		if text, ok := content.(*sdk.TextContent); ok && text.Text != "" {
			hasText = true
		}
		if part := describe(content, attach); part != "" {
			parts = append(parts, part)
		}
	}
	if !hasText && reply.StructuredContent != nil {
		if structured, err := json.Marshal(reply.StructuredContent); err == nil {
			parts = append(parts, string(structured))
		}
	}
	return strings.Join(parts, "\n")
}

func describe(content sdk.Content, attach attacher) string {
	switch c := content.(type) {
	case *sdk.TextContent:
		return c.Text
	case *sdk.ImageContent:
		return attach.describe("image", c.MIMEType, c.Data)
	case *sdk.AudioContent:
		return notShown("audio", c.MIMEType, c.Data)
	case *sdk.ResourceLink:
		return fmt.Sprintf("[link to %s: %s]", c.Name, c.URI)
	case *sdk.EmbeddedResource:
		if c.Resource == nil {
			return ""
		}
		if len(c.Resource.Blob) > 0 {
			return attach.describe(c.Resource.URI, c.Resource.MIMEType, c.Resource.Blob)
		}
		return c.Resource.Text
	default:
		return "[a part that is not text: not shown]"
	}
}

func notShown(what, mediaType string, data []byte) string {
	return fmt.Sprintf("[%s, %s, %d bytes: not shown]", what, mediaType, len(data))
}

func capped(text string) string {
	const roomForNote = 40
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= maxText {
		return text
	}
	end := maxText - roomForNote
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return fmt.Sprintf("%s\n[truncated %d bytes]", text[:end], len(text)-end)
}
