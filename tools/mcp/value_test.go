package mcp_test

import (
	"encoding/json"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/tools/mcp"
)

func TestEveryKindOfResultBecomesAValue(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	tests := map[string]struct{ text, structured, want string }{
		"text":       {"7", "", `"7"`},
		"nothing":    {"", "", `""`},
		"uncut":      {long, "", `"` + long + `"`},
		"object":     {` {"b": 1, "a": "<"} `, "", `{"b":1,"a":"<"}`},
		"broken":     {"[1,", "", `"[1,"`},
		"structured": {"Found one.", `{"id":12345678901234567890}`, `{"id":12345678901234567890}`},
		"wrapped":    {"7", `{"result":7}`, `7`},
		"string":     {"[1]", `{"result":"[1]"}`, `"[1]"`},
		"none":       {"", `{"result":null}`, `null`},
		"genuine":    {`{"result": 7}`, `{"result":7}`, `{"result":7}`},
		"null":       {"done", `null`, `"done"`},
		"secret":     {"", `{"key":"hunter22"}`, `{"key":"[hidden]"}`},
	}
	replies := map[string]*sdk.CallToolResult{"fails": {IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: "bad key hunter22"}}}}
	for name, test := range tests {
		replies[name] = &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: test.text}}}
		if test.structured != "" {
			replies[name].StructuredContent = json.RawMessage(test.structured)
		}
	}
	server := offering(t, replies)
	server.Headers = map[string]string{"Authorization": "Bearer hunter22"}
	set := open(t, servers{"s": server}, "s")

	for name, test := range tests {
		value, err := set.Value(t.Context(), name, []byte("{}"))
		require.NoError(t, err, name)
		assert.Equal(t, test.want, string(value), name)
	}
	_, err := set.Value(t.Context(), "fails", []byte("{}"))
	assert.Equal(t, mcp.ToolError("bad key [hidden]"), err)
}
