package mcp

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// Messages carries whole messages to and from a server, as a WebSocket does. Close ends a Read that is under way.
type Messages interface {
	Read() ([]byte, error)
	Write(message []byte) error
	Close() error
}

// Accept is [Open] for a server that has connected to us, as one must that we could not reach. It has all of the
// server's tools, by their own names. The set closes messages, and so does a failure.
func Accept(ctx context.Context, name string, messages Messages) (*Toolset, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("no answer in %s", connectTimeout))
	defer cancel()
	c := newConnection(name, Server{})
	if err := c.begin(ctx, accepted{messages}); err != nil {
		_ = messages.Close() // The SDK may have.
		return nil, err
	}
	tools, err := c.listTools(ctx)
	if err != nil {
		_ = c.close() // Only a process can fail to end.
		return nil, err
	}
	for i := range tools {
		tools[i].Name = tools[i].Own
	}
	return &Toolset{connections: []*connection{c}, tools: tools}, nil
}

// Ping returns once each server has answered. If one answers with an error, that is a [ToolError].
func (t *Toolset) Ping(ctx context.Context) error {
	for _, c := range t.connections {
		err := c.session.Ping(ctx, nil)
		if refusal := errorReply(err); refusal != nil {
			return ToolError(capped(refusal.Message))
		} else if err != nil {
			return fmt.Errorf("MCP server %q: %w", c.name, err)
		}
	}
	return nil
}

// Wait returns once each connection has ended.
func (t *Toolset) Wait() {
	for _, c := range t.connections {
		_ = c.session.Wait() // The calls that it cut off say how it ended.
	}
}

// accepted makes [Messages] a transport of the SDK's.
type accepted struct{ messages Messages }

func (a accepted) Connect(context.Context) (sdk.Connection, error) { return pipes{a}, nil }
func (a accepted) Close() error                                    { return a.messages.Close() }
func (accepted) SessionID() string                                 { return "" }

func (a accepted) Read(context.Context) (jsonrpc.Message, error) {
	data, err := a.messages.Read()
	if err != nil {
		return nil, err
	}
	return jsonrpc.DecodeMessage(readable(data))
}

func (a accepted) Write(_ context.Context, message jsonrpc.Message) error {
	data, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	return a.messages.Write(data)
}
