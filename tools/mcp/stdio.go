package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxTail is how many bytes of a server's log are kept, to explain a failure.
const maxTail = 2000

// Connect makes a process a transport of the SDK's.
func (p *process) Connect(ctx context.Context) (sdk.Connection, error) {
	c, err := (&sdk.IOTransport{Reader: p.stdout, Writer: p.stdin}).Connect(ctx)
	return pipes{c}, err
}

// pipes notes whether a message was written, and does not wait past its context for a server that
// has stopped reading.
type pipes struct{ sdk.Connection }

func (p pipes) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	sent, done := sending(ctx)
	defer done()
	written := make(chan error, 1)
	go func() { written <- p.Connection.Write(ctx, message) }()
	select {
	case err := <-written:
		if err == nil {
			sent.left.Store(true)
		}
		return err
	case <-ctx.Done():
		sent.left.Store(true)
		return ctx.Err()
	}
}

// A sieve parts a server's messages from the banners and stray prints that many put among them,
// any of which would end the SDK's connection.
type sieve struct {
	messages *io.PipeWriter
	rest     io.Writer
	line     []byte
}

func (s *sieve) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if s.line = append(s.line, piece...); len(s.line) > sdk.DefaultMaxLineLength {
			err := fmt.Errorf("a message is over the limit of %d MB", sdk.DefaultMaxLineLength>>20)
			s.messages.CloseWithError(err)
			return 0, err
		}
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		to, line := s.rest, s.line
		if bytes.Contains(line, []byte(`"jsonrpc"`)) && json.Valid(line) {
			to, line = s.messages, readable(line)
		}
		if _, err := to.Write(line); err != nil {
			return 0, err
		}
		s.line = s.line[:0]
	}
	return len(data), nil
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	kept []byte
	cut  bool
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kept = append(t.kept, data...); len(t.kept) > maxTail {
		t.kept, t.cut = t.kept[len(t.kept)-maxTail:], true
	}
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.kept)
	if t.cut {
		// The first word may be the end of a key, which could no longer be recognised and hidden.
		text = text[max(0, strings.IndexAny(text, " \n")):]
	}
	return strings.TrimSpace(text)
}
