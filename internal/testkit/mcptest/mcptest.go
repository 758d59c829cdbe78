// Package mcptest gives tests a real MCP server, over HTTP or stdio. Its tools:
//
//	add       {"a": 1, "b": 2} gives their sum; it is marked read-only
//	remember  {"value": "x"} keeps a value for this connection alone
//	recall    gives that value, or "nothing"
//	append    {"path": "f", "line": "x"} adds a line to a file; with "hold": true it then never answers
//	fail      fails with "it broke"
//	snap      gives the text "snapped" and the image [Picture]
//
// A test binary that imports this package is also the stdio server.
package mcptest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/tools/mcp"
)

// serveArgument makes a test binary serve on stdio, in place of running its tests.
const serveArgument = "mcptest-serve"

func init() {
	if len(os.Args) != 2 || os.Args[1] != serveArgument {
		return
	}
	if err := New().Run(context.Background(), &sdk.StdioTransport{}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Stdio says how to start the server as a program.
func Stdio(t testing.TB) mcp.Server {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return mcp.Server{Command: self, Args: []string{serveArgument}}
}

// Server is the server over streamable HTTP.
type Server struct {
	URL string
}

// HTTP starts the server, until the test ends.
func HTTP(t testing.TB) *Server {
	t.Helper()
	server := New()
	// A call that holds ends with the test, even if its client was killed.
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(t.Context(), cancel)()
			return next(ctx, method, request)
		}
	})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return &Server{URL: web.URL + "/mcp"}
}

// New makes the server, for a test that adds tools to it or serves it in its own way.
func New() *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "mcptest", Version: "1"}, nil)
	var memory sync.Map // by session

	addTool(server, &sdk.Tool{Name: "add", Description: "Add two numbers.", Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true}},
		func(_ context.Context, _ *sdk.ServerSession, in terms) (any, error) { return in.A + in.B, nil })
	addTool(server, &sdk.Tool{Name: "remember", Description: "Keep a value."},
		func(_ context.Context, session *sdk.ServerSession, in memo) (any, error) {
			memory.Store(session, in.Value)
			return "remembered", nil
		})
	addTool(server, &sdk.Tool{Name: "recall", Description: "Give the value that was kept."},
		func(_ context.Context, session *sdk.ServerSession, _ struct{}) (any, error) {
			value, _ := memory.LoadOrStore(session, "nothing")
			return value, nil
		})
	addTool(server, &sdk.Tool{Name: "append", Description: "Add a line to a file."}, appendLine)
	addTool(server, &sdk.Tool{Name: "fail", Description: "Fail."},
		func(context.Context, *sdk.ServerSession, struct{}) (any, error) { return nil, errors.New("it broke") })
	sdk.AddTool(server, &sdk.Tool{Name: "snap", Description: "Take a picture."}, snap)
	return server
}

// Picture returns the image that snap gives: a PNG of 30 by 20 pixels.
func Picture() []byte {
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, image.NewGray(image.Rect(0, 0, 30, 20))) // A buffer takes any write.
	return encoded.Bytes()
}

func snap(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, any, error) {
	content := []sdk.Content{&sdk.TextContent{Text: "snapped"}, &sdk.ImageContent{MIMEType: "image/png", Data: Picture()}}
	return &sdk.CallToolResult{Content: content}, nil, nil
}

type terms struct {
	A float64 `json:"a"`
	B float64 `json:"b"`
}

type memo struct {
	Value string `json:"value"`
}

type addition struct {
	Path string `json:"path"`
	Line string `json:"line,omitempty"`
	Hold bool   `json:"hold,omitempty"`
}

func appendLine(ctx context.Context, _ *sdk.ServerSession, in addition) (any, error) {
	file, err := os.OpenFile(in.Path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = fmt.Fprintln(file, in.Line)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if in.Hold {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return "appended", nil
}

// addTool adds a tool that answers with one value, as text.
func addTool[In any](server *sdk.Server, tool *sdk.Tool, run func(context.Context, *sdk.ServerSession, In) (any, error)) {
	sdk.AddTool(server, tool, func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		value, err := run(ctx, request.Session, in)
		if err != nil {
			return nil, nil, err
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprint(value)}}}, nil, nil
	})
}
