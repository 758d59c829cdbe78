package mcp_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/tools/mcp"
)

func TestTextAndStructuredContentBothArriveUnlessTheySayTheSame(t *testing.T) {
	tests := map[string]struct {
		texts                   []string
		structured, text, aside string
	}{
		"different": {[]string{"Found one."}, `{"id":7}`, "Found one.\n" + `{"id":7}`, "Found one."},
		"a part":    {[]string{`{"id": 7}`}, `{"id":7,"ok":true}`, `{"id": 7}` + "\n" + `{"id":7,"ok":true}`, `{"id": 7}`},
		"more":      {[]string{`{"id":7}`, "Stale."}, `{"id":7}`, `{"id":7}` + "\nStale.\n" + `{"id":7}`, `{"id":7}` + "\nStale."},
		"same":      {[]string{`{"b": 1, "a": 2}`}, `{"a":2,"b":1}`, `{"b": 1, "a": 2}`, ""},
		"wrapped":   {[]string{"done"}, `{"result":"done"}`, "done", ""},
		"items":     {[]string{"a", `{"n": 1}`}, `{"result":["a",{"n":1}]}`, "a\n" + `{"n": 1}`, ""},
		"no text":   {nil, `{"id":7}`, `{"id":7}`, ""},
	}
	replies := map[string]*sdk.CallToolResult{}
	for name, test := range tests {
		reply := &sdk.CallToolResult{StructuredContent: json.RawMessage(test.structured)}
		for _, text := range test.texts {
			reply.Content = append(reply.Content, &sdk.TextContent{Text: text})
		}
		replies[strings.ReplaceAll(name, " ", "_")] = reply
	}
	set := open(t, servers{"s": offering(t, replies)}, "s")
	for name, test := range tests {
		answer, err := set.Answer(t.Context(), strings.ReplaceAll(name, " ", "_"), []byte("{}"))
		require.NoError(t, err, name)
		assert.Equal(t, []string{test.text, test.aside}, []string{answer.Text, answer.Aside}, name)
	}
}

// futureResult answers any request that a client makes of a server which is newer than the SDK.
const futureResult = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"x","version":"1"},` +
	`"tools":[{"name":"f","inputSchema":{"type":"object"}}],` +
	`"content":[{"type":"text","text":"Saved."},{"type":"chart","points":[1,2]},{"type":"image","data":"not base64!"},null]}`

func futureServer(t *testing.T, contentType, format string) mcp.Server {
	t.Helper()
	return mcp.Server{URL: serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		switch err := json.NewDecoder(r.Body).Decode(&request); {
		case err != nil || request.ID == nil:
			w.WriteHeader(http.StatusAccepted)
		case request.Method == "server/discover":
			w.WriteHeader(http.StatusBadRequest)
		default:
			w.Header().Set("Content-Type", contentType)
			fmt.Fprintf(w, format, request.ID, futureResult)
		}
	})).URL}
}

func TestContentOfAnUnknownKindArrivesAsText(t *testing.T) {
	const overStdio = `import json, sys
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        reply = {"error": {"code": -32601, "message": "no"}} if request["method"] == "server/discover" else {"result": json.loads(sys.argv[1])}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)`
	for name, server := range map[string]mcp.Server{
		"JSON":   futureServer(t, "application/json", `{"jsonrpc":"2.0","id":%s,"result":%s}`),
		"events": futureServer(t, "text/event-stream", ": hello\r\n\r\nevent: message\r\ndata: {\"jsonrpc\":\"2.0\",\"id\":%s,\r\ndata: \"result\":%s}\r\n\r\n"),
		"stdio":  {Command: "python3", Args: []string{"-c", overStdio, futureResult}},
	} {
		assert.Equal(t, mcp.Result{Text: `Saved.
[content of an unknown kind: {"type":"chart","points":[1,2]}]
[content of an unknown kind: {"type":"image","data":"not base64!"}]
[content of an unknown kind: null]`}, call(t, open(t, servers{"s": server}, "s"), "f", ""), name)
	}
}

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
