package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxText is the most of a result, in bytes, that reaches a model.
const maxText = 100_000

// Result is what a tool answered.
type Result struct {
	// Text is valid UTF-8: at most 100 KB of the tool's text, and as much of its structured content. Notes in
	// square brackets stand for what was cut, and for parts that are not text.
	Text string
	// IsError means that the call failed, and Text says why.
	IsError bool
}

// An Answer is a tool's result, with its server's secrets hidden.
type Answer struct {
	// Text is for a model, and is cut as [Result.Text] is. The structured content follows it, if that says
	// something else.
	Text string
	// Value is for a program, and is not cut. It is the structured content, or else the text, which is parsed
	// if it is a JSON object or array.
	Value json.RawMessage
	// Aside is the text, uncut, if that says something that Value does not.
	Aside string
}

// ToolError is a failure that a tool or its server reported. The call has ended.
type ToolError string

func (e ToolError) Error() string { return string(e) }

func failure(text string) Result {
	return Result{Text: capped(text), IsError: true}
}

type attachKey struct{}

// WithAttachments returns a context under which a successful call gives each picture or other binary part
// of its result to attach. That returns the text that stands for the part, or why it is not shown.
func WithAttachments(ctx context.Context, attach func(data []byte) (label string, _ error)) context.Context {
	return context.WithValue(ctx, attachKey{}, attach)
}

// An attacher is the function that [WithAttachments] was given. With a nil one, nothing is shown.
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

// answerOf hides the server's secrets before it cuts anything, as half of a key could not be found.
func (c *connection) answerOf(reply *sdk.CallToolResult, attach attacher) Answer {
	var parts, texts []string
	for _, content := range reply.Content {
		part := describe(content, attach)
		if _, ok := content.(*sdk.TextContent); ok && part != "" {
			texts = append(texts, part)
		}
		if isContainer(part) { // It may escape a key in any way.
			part = string(c.redactor.JSON([]byte(part)))
		}
		if part != "" {
			parts = append(parts, c.redactor.Text(part))
		}
	}
	text := strings.Join(parts, "\n")

	structured := reply.StructuredContent
	_, null := structured.(json.RawMessage) // The SDK decodes all else.
	switch {
	case structured != nil && (!null || text == ""):
	case isContainer(text):
		return Answer{Text: capped(text), Value: encode(json.RawMessage(strings.TrimSpace(text)))}
	default:
		return Answer{Text: capped(text), Value: encode(text)}
	}

	value := unwrap(structured, texts)
	answer := Answer{Text: capped(text), Value: c.redactor.JSON(encode(value))}
	repeated := shows(texts, value)
	if len(texts) == 1 && isContainer(texts[0]) && value != texts[0] && says(texts[0], value) { // Only the text has an object's keys in order.
		answer.Value = c.redactor.JSON(encode(json.RawMessage(texts[0])))
	}
	if !repeated || len(parts) > len(texts) {
		answer.Aside = text
	}
	if !repeated {
		answer.Text = strings.TrimPrefix(answer.Text+"\n"+capped(string(c.redactor.JSON(encode(structured)))), "\n")
	}
	return answer
}

func isContainer(text string) bool {
	text = strings.TrimSpace(text)
	return json.Valid([]byte(text)) && (text[0] == '{' || text[0] == '[')
}

// unwrap undoes FastMCP's {"result": x} around what is not an object. The text of such an answer
// shows x alone, so where the text shows the whole object, that is what the tool returned.
func unwrap(structured any, texts []string) any {
	object, _ := structured.(map[string]any)
	result, wrapped := object["result"]
	if !wrapped || len(object) > 1 || shows(texts, structured) {
		return structured
	}
	return result
}

// shows reports whether the texts of a result say just what a value does. FastMCP gives a list as a text for each item.
func shows(texts []string, value any) bool {
	if items, ok := value.([]any); ok && len(items) > 0 && slices.EqualFunc(texts, items, says) {
		return true
	}
	return len(texts) == 1 && says(texts[0], value)
}

func says(text string, value any) bool {
	var shown any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return value == text || json.Valid([]byte(text)) && decoder.Decode(&shown) == nil && reflect.DeepEqual(shown, value)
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
		return describePart(encode(content))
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
