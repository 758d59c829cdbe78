package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
	"github.com/dormouse/dormouse/tools"
)

var errClosed = errors.New("the connection was closed")

// A connection is a session with one server.
type connection struct {
	name     string
	timeout  time.Duration
	redactor *secret.Redactor
	session  *sdk.ClientSession
	process  *process // It is nil over HTTP.

	open   context.Context // It ends when close begins, and every call ends with it.
	cancel context.CancelFunc
	busy   sync.RWMutex // Each call takes the read lock.
}

func newConnection(name string, server Server) *connection {
	return &connection{name: name, timeout: cmp.Or(server.Timeout, defaultTimeout), redactor: redactor(server)}
}

func connect(ctx context.Context, name string, server Server) (*connection, error) {
	c := newConnection(name, server)
	var transport sdk.Transport
	var err error
	if server.Command != "" {
		c.process, err = start(server)
		transport = c.process
	} else {
		transport, err = streamable(server)
	}
	if err != nil {
		return nil, fmt.Errorf("MCP server %q: %w", name, err)
	}
	return c, c.begin(ctx, transport)
}

// begin opens the session, or else closes the connection.
func (c *connection) begin(ctx context.Context, transport sdk.Transport) (err error) {
	c.open, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	client := sdk.NewClient(&sdk.Implementation{Name: "dormouse", Version: "1"}, &sdk.ClientOptions{
		Capabilities:   &sdk.ClientCapabilities{},
		MultiRoundTrip: &sdk.MultiRoundTripOptions{Disabled: true}, // It would send a call again.
	})
	ctx, sent := track(ctx)
	c.session, err = client.Connect(ctx, transport, nil)
	if err != nil {
		// Close first, so that the error has all that the server printed.
		closeErr := c.close()
		return errors.Join(c.openError(ctx, "connect", sent, err), closeErr)
	}
	return nil
}

// listTools lists the server's tools by name.
func (c *connection) listTools(ctx context.Context) ([]boundTool, error) {
	ctx, sent := track(ctx)
	var tools []boundTool
	for tool, err := range c.session.Tools(ctx, nil) {
		if reply := errorReply(err); reply != nil && reply.Code == jsonrpc.CodeMethodNotFound {
			return nil, invalid("MCP server %q offers no tools: leave it out", c.name)
		}
		if err != nil {
			return nil, c.openError(ctx, "list its tools", sent, err)
		}
		hints := cmp.Or(tool.Annotations, &sdk.ToolAnnotations{})
		tools = append(tools, boundTool{connection: c, Tool: Tool{
			Server:      c.name,
			Own:         tool.Name,
			Description: c.redactor.Text(tool.Description),
			Parameters:  c.parametersOf(tool),
			Repeatable:  hints.ReadOnlyHint || hints.IdempotentHint,
			ReadOnly:    hints.ReadOnlyHint,
		}})
	}
	slices.SortStableFunc(tools, func(a, b boundTool) int { return cmp.Compare(a.Own, b.Own) })
	return slices.CompactFunc(tools, func(a, b boundTool) bool { return a.Own == b.Own }), nil
}

// parametersOf fills in what MCP lets a schema leave out and OpenAI does not.
func (c *connection) parametersOf(tool *sdk.Tool) json.RawMessage {
	schema := map[string]any{"type": "object", "properties": map[string]any{}}
	given, _ := tool.InputSchema.(map[string]any)
	for key, value := range given {
		if value != nil {
			schema[key] = value
		}
	}
	return encode(c.hideInSchema(schema))
}

// hideInSchema hides the secrets in a schema's descriptions, defaults and examples. It leaves the names by which
// the tool is called, and drops a rule that has a secret, as no argument could fit what would be left of that.
func (c *connection) hideInSchema(part any) any {
	switch part := part.(type) {
	case string:
		return c.redactor.Text(part)
	case []any:
		for i := range part {
			part[i] = c.hideInSchema(part[i])
		}
	case map[string]any:
		for keyword, value := range part {
			_, nested := value.(map[string]any) // Then the keyword may be a property's name.
			switch {
			case nested || !slices.Contains([]string{"type", "required", "$ref", "$schema", "enum", "const", "pattern"}, keyword):
				part[keyword] = c.hideInSchema(value)
			case keyword == "enum", keyword == "const", keyword == "pattern":
				if rule := encode(value); !bytes.Equal(c.redactor.JSON(rule), rule) {
					delete(part, keyword)
				}
			}
		}
	}
	return part
}

// call returns the tool's own failure as a [ToolError].
func (c *connection) call(ctx context.Context, tool string, arguments json.RawMessage) (*sdk.CallToolResult, error) {
	c.busy.RLock()
	defer c.busy.RUnlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.open, func() { cancel(errClosed) })()
	ctx, stop := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer in %s", c.timeout))
	defer stop()

	ctx, sent := track(ctx)
	reply, err := c.session.CallTool(ctx, &sdk.CallToolParams{Meta: metaOf(ctx), Name: tool, Arguments: arguments})
	switch refusal := errorReply(err); {
	case err == nil && reply.NeedsInput():
		return nil, ToolError("The tool asked for input from a person, and there is none to ask.")
	case err == nil && reply.IsError:
		return nil, ToolError(c.answerOf(reply, nil).Text)
	case err == nil:
		return reply, nil
	case !sent.mayHaveArrived():
		text := fmt.Sprintf("MCP server %q did not get the call: %s", c.name, c.explain(ctx, sent, err))
		return nil, &markedError{text, errors.Join(ErrNotSent, ctx.Err())}
	case refusal != nil:
		return nil, ToolError(capped(c.redactor.Text(refusal.Message)))
	default:
		if ctx.Err() != nil {
			sent.awaitNotice()
		}
		text := fmt.Sprintf("MCP server %q did not finish the call: %s", c.name, c.explain(ctx, sent, err))
		return nil, &markedError{text, ctx.Err()}
	}
}

// metaOf tells a server whom a call is for. That goes beside the arguments, where a model cannot write.
func metaOf(ctx context.Context) sdk.Meta {
	meta := sdk.Meta{}
	if values := tools.ContextOf(ctx); len(values) > 0 {
		meta["context"] = values
	}
	if session, ok := ctx.Value(sessionKey{}).(string); ok {
		meta["session"] = session
	}
	return meta
}

type sessionKey struct{}

// WithSession returns a context under which a call has the name of an agent's session as _meta.session.
func WithSession(ctx context.Context, session string) context.Context {
	return context.WithValue(ctx, sessionKey{}, session)
}

// errorReply is the JSON-RPC error that the server answered with, if err holds one. The SDK gives
// failures of the transport the same type, and does not export the value that marks them.
func errorReply(err error) *jsonrpc.Error {
	if reply, ok := errors.AsType[*jsonrpc.Error](err); ok && reply.Message != "rejected by transport" {
		return reply
	}
	return nil
}

// openError is the error for a step of opening that failed.
func (c *connection) openError(ctx context.Context, step string, sent *sendState, err error) error {
	text := fmt.Sprintf("MCP server %q: cannot %s: %s", c.name, step, c.explain(ctx, sent, err))
	switch status := sent.status.Load(); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return invalid("%s: check the credentials in its headers", text)
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed, errors.Is(err, errRedirect):
		return invalid("%s: check that its url is a streamable HTTP endpoint, which often ends in /mcp", text)
	default:
		return &markedError{text, ctx.Err()}
	}
}

// explain describes a failure, with no secret in it.
func (c *connection) explain(ctx context.Context, sent *sendState, err error) string {
	why := err.Error()
	if ctx.Err() != nil {
		why = context.Cause(ctx).Error()
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		why = request.Err.Error()
	} else if status := int(sent.status.Load()); status >= http.StatusBadRequest {
		why = fmt.Sprintf("it answered %d %s", status, http.StatusText(status))
	}
	if c.process != nil {
		why += c.process.report()
	}
	return c.redactor.Text(why)
}

func (c *connection) close() error {
	c.cancel()
	c.busy.Lock()
	defer c.busy.Unlock()
	var err error
	if c.process != nil {
		err = c.process.stop()
	}
	if c.session != nil {
		// This fails only where the server is already gone, which is what is wanted.
		_ = c.session.Close()
	}
	return err
}

// markedError is an error that errors.Is matches with its mark, whose text stays out of the message.
type markedError struct {
	text string
	mark error
}

func (e *markedError) Error() string { return e.text }
func (e *markedError) Unwrap() error { return e.mark }

func invalid(format string, args ...any) error {
	return &markedError{fmt.Sprintf(format, args...), ErrInvalid}
}

func list(names []string) string {
	return cmp.Or(strings.Join(names, ", "), "none")
}

// redactor hides whatever in a server's settings may be a key, for a server may repeat it, and what
// it says is stored.
func redactor(server Server) *secret.Redactor {
	var others []string
	for name, value := range server.Env {
		others = append(others, secret.InSetting(name, value)...)
	}
	others = append(others, secret.InArguments(server.Args)...)
	if u, err := url.Parse(server.URL); err == nil {
		others = append(others, strings.Split(u.Path, "/")...)
	}
	return secret.NewRedactor(server.URL, server.Headers, others...)
}
