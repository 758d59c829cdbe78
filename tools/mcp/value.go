package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dormouse/dormouse/internal/plainjson"
)

// ToolError is a failure that a tool or its server reported. The call has ended.
type ToolError string

func (e ToolError) Error() string { return string(e) }

// Value is [Toolset.Call] for a program. It returns JSON, uncut and with the server's secrets hidden:
// the tool's structured content, or else its text, which is parsed if it is an object or an array.
//
// The tool's own failure is a [ToolError]. Any other error is as Call's.
func (t *Toolset) Value(ctx context.Context, name string, arguments json.RawMessage) (json.RawMessage, error) {
	i := slices.IndexFunc(t.offers, func(o offer) bool { return o.Name == name })
	if i < 0 {
		return nil, ToolError(fmt.Sprintf("the server has no tool named %q", name))
	}
	c := t.offers[i].connection
	reply, err := c.call(ctx, t.offers[i].Own, arguments)
	if err != nil {
		return nil, err
	}
	value, err := plainjson.Marshal(valueOf(reply, attacherOf(ctx)))
	if err != nil {
		return nil, ToolError("the tool ran, but its answer is not JSON")
	}
	return c.redactor.JSON(value), nil
}

func valueOf(reply *sdk.CallToolResult, attach attacher) any {
	text := textOf(&sdk.CallToolResult{Content: reply.Content}, attach)
	var parsed json.RawMessage
	if trimmed := strings.TrimSpace(text); json.Valid([]byte(trimmed)) && (trimmed[0] == '{' || trimmed[0] == '[') {
		parsed = json.RawMessage(trimmed)
	}
	switch _, null := reply.StructuredContent.(json.RawMessage); { // The SDK decodes all else.
	case reply.StructuredContent != nil && (!null || text == ""):
		return unwrap(reply.StructuredContent, parsed)
	case parsed != nil:
		return parsed
	default:
		return text
	}
}

// unwrap undoes FastMCP's {"result": x} around what is not an object. The text of such an answer
// shows x alone, so where the text shows the whole object, that is what the tool returned.
func unwrap(structured any, text json.RawMessage) any {
	object, _ := structured.(map[string]any)
	result, wrapped := object["result"]
	if !wrapped || len(object) > 1 {
		return structured
	}
	var shown any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&shown) == nil && reflect.DeepEqual(shown, structured) {
		return structured
	}
	return result
}
