package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/tools/mcp"
)

const timeout, tick = time.Minute, 5 * time.Millisecond

type servers = map[string]mcp.Server

// open connects under a context that ends at once, which the connections must outlive.
func open(t *testing.T, all servers, names ...string) *mcp.Toolset {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	set, err := mcp.Open(ctx, all, names)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, set.Close()) })
	return set
}

func call(t *testing.T, set *mcp.Toolset, name, arguments string) mcp.Result {
	t.Helper()
	result, err := set.Call(t.Context(), name, arguments)
	require.NoError(t, err)
	return result
}

func names(set *mcp.Toolset) (names []string) {
	for _, tool := range set.Tools() {
		names = append(names, tool.Name)
	}
	return names
}

func handler(server *sdk.Server, options *sdk.StreamableHTTPOptions) http.Handler {
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options)
}

func serve(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	web := httptest.NewServer(h)
	t.Cleanup(web.Close)
	return web
}

// offering is a server whose tools each give one reply.
func offering(t *testing.T, replies map[string]*sdk.CallToolResult) mcp.Server {
	t.Helper()
	server := sdk.NewServer(&sdk.Implementation{Name: "test"}, nil)
	for name, reply := range replies {
		server.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				if reply == nil {
					return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "no reply for " + name}
				}
				return reply, nil
			})
	}
	return mcp.Server{URL: serve(t, handler(server, &sdk.StreamableHTTPOptions{Stateless: true})).URL}
}

func overBoth(t *testing.T, test func(*testing.T, mcp.Server)) {
	t.Run("stdio", func(t *testing.T) { t.Parallel(); test(t, mcptest.Stdio(t)) })
	t.Run("http", func(t *testing.T) { t.Parallel(); test(t, mcp.Server{URL: mcptest.HTTP(t).URL}) })
}

// startEndless starts a call that never ends, and returns once it has had its effect.
func startEndless(ctx context.Context, t *testing.T, set *mcp.Toolset) (path string, ended <-chan error) {
	t.Helper()
	path, errs := filepath.Join(t.TempDir(), "log"), make(chan error, 1)
	go func() {
		_, err := set.Call(ctx, "append", fmt.Sprintf(`{"path":%q,"line":"once","hold":true}`, path))
		errs <- err
	}()
	require.Eventually(t, func() bool { return read(path) != "" }, timeout, tick)
	return path, errs
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func assertUnknown(t *testing.T, err error) {
	t.Helper()
	assert.Error(t, err)
	assert.NotErrorIs(t, err, mcp.ErrNotSent)
}

func TestOneConnectionServesAllCalls(t *testing.T) {
	overBoth(t, func(t *testing.T, server mcp.Server) {
		set := open(t, servers{"s": server}, "s/remember", "s/recall", " s/recall")
		assert.Equal(t, []string{"recall", "remember"}, names(set))
		call(t, set, "remember", `{"value":"hazel"}`)
		assert.Equal(t, mcp.Result{Text: "hazel"}, call(t, set, "recall", " "))
		assert.Equal(t, "nothing", call(t, open(t, servers{"s": server}, "s"), "recall", "").Text)
	})
}

func TestModelIsToldOfItsMistakes(t *testing.T) {
	overBoth(t, func(t *testing.T, server mcp.Server) {
		set := open(t, servers{"s": server}, "s/add", "s/fail")
		for _, tt := range []struct{ tool, arguments, want string }{
			{"append", "{}", "The tools are: add, fail."},
			{"add", `{"a":`, "not valid JSON"},
			{"add", "[1, 2]", "not a JSON object"},
			{"add", "null", "not a JSON object"},
			{"add", `{"a":"one","b":2}`, "number"},
			{"fail", "", "it broke"},
		} {
			result := call(t, set, tt.tool, tt.arguments)
			assert.True(t, result.IsError, tt)
			assert.Contains(t, result.Text, tt.want)
		}
		assert.Equal(t, mcp.Result{Text: "3"}, call(t, set, "add", "{\n\"a\": 1,\n\"b\": 2\n}"))
		assert.True(t, set.Tools()[0].Repeatable)
		assert.False(t, set.Tools()[1].Repeatable)
		assert.Contains(t, string(set.Tools()[1].Parameters), `"properties":{}`)
	})
}

func TestCallThatNobodySawEndIsUnknown(t *testing.T) {
	overBoth(t, func(t *testing.T, server mcp.Server) {
		set := open(t, servers{"s": server}, "s")
		ctx, cancel := context.WithCancel(t.Context())
		path, ended := startEndless(ctx, t, set)
		cancel()
		err := <-ended
		assertUnknown(t, err)
		assert.ErrorIs(t, err, context.Canceled)

		_, err = set.Call(ctx, "append", fmt.Sprintf(`{"path":%q}`, path))
		assert.ErrorIs(t, err, mcp.ErrNotSent)
		assert.Equal(t, "nothing", call(t, set, "recall", "").Text, "the connection is still good")
		assert.Equal(t, "once\n", read(path))

		_, ended = startEndless(t.Context(), t, set)
		require.NoError(t, set.Close())
		assertUnknown(t, <-ended)
		_, err = set.Call(t.Context(), "recall", "")
		assert.ErrorIs(t, err, mcp.ErrNotSent)
	})
}

func TestCallEndsAtItsTimeout(t *testing.T) {
	overBoth(t, func(t *testing.T, server mcp.Server) {
		server.Timeout = 20 * time.Millisecond
		_, err := open(t, servers{"s": server}, "s").Call(t.Context(), "append", `{"path":"/dev/null","hold":true}`)
		assert.ErrorContains(t, err, "no answer in 20ms")
	})
}

func TestWhatARetryCannotFixIsInvalid(t *testing.T) {
	all := servers{
		"s":       mcptest.Stdio(t),
		"missing": {Command: "dormouse-no-such-program"},
		"text":    {Command: "./mcp.go"},
		"nowhere": {Command: "sh", Dir: filepath.Join(t.TempDir(), "gone")},
		"empty":   {},
		"ftp":     {URL: "ftp://localhost"},
		"header":  {URL: mcptest.HTTP(t).URL, Headers: map[string]string{"A": "b\nc"}},
		"website": {URL: serve(t, http.NotFoundHandler()).URL},
	}
	for name, want := range map[string]string{
		"other":   `unknown MCP server "other" (known: empty, ftp, `,
		"s/":      "names no tool",
		"s/sum":   "its tools are add, append, fail, recall, remember, snap",
		"missing": "was not found",
		"text":    "not a program",
		"nowhere": "not a folder",
		"empty":   "either a command or a url",
		"ftp":     "not an http",
		"header":  "line breaks",
		"website": "404 Not Found: check that its url",
	} {
		_, err := mcp.Open(t.Context(), all, []string{name})
		require.ErrorIs(t, err, mcp.ErrInvalid, name)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), mcp.ErrInvalid.Error())
	}
}

func TestNamesAreUniqueAndFitProviders(t *testing.T) {
	long := strings.Repeat("x", 70)
	set := open(t, servers{
		"a":   offering(t, map[string]*sdk.CallToolResult{"find": nil, "a_find": nil, "fs.read": nil, long + "1": nil, long + "2": nil}),
		"b é": offering(t, map[string]*sdk.CallToolResult{"find": nil}),
	}, "b é", "a", "a/find")
	assert.Equal(t, []string{"a_find", "a_find_2", "a_fs_read", "a_" + long[:62], "a_" + long[:60] + "_2", "b___find"}, names(set))
	assert.Equal(t, mcp.Result{Text: "no reply for fs.read", IsError: true}, call(t, set, "a_fs_read", ""))
}

func TestEveryKindOfResultBecomesText(t *testing.T) {
	text := func(s string) sdk.Content { return &sdk.TextContent{Text: s} }
	image := &sdk.ImageContent{MIMEType: "image/png", Data: []byte("abc")}
	set := open(t, servers{"s": offering(t, map[string]*sdk.CallToolResult{
		"texts":      {Content: []sdk.Content{text("a"), text("b")}, StructuredContent: map[string]int{"n": 1}},
		"structured": {Content: []sdk.Content{image}, StructuredContent: map[string]int{"n": 1}},
		"resources": {Content: []sdk.Content{
			&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "file:///a", Text: "a"}},
			&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "file:///b", MIMEType: "application/pdf", Blob: []byte("b")}},
			&sdk.ResourceLink{Name: "c", URI: "file:///c"},
		}},
		"nothing": {},
		"long":    {Content: []sdk.Content{text(strings.Repeat("睡", 50_000))}},
	})}, "s")
	for tool, want := range map[string]string{
		"texts":      "a\nb\n" + `{"n":1}`,
		"structured": "[image, image/png, 3 bytes: not shown]\n" + `{"n":1}`,
		"resources":  "a\n[file:///b, application/pdf, 1 bytes: not shown]\n[link to c: file:///c]",
		"nothing":    "",
	} {
		assert.Equal(t, mcp.Result{Text: want}, call(t, set, tool, ""))
	}
	long := call(t, set, "long", "").Text
	assert.LessOrEqual(t, len(long), 100_000)
	assert.True(t, utf8.ValidString(long))
	assert.True(t, strings.HasSuffix(long, "睡\n[truncated 50040 bytes]"))
}
