package exchange

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/llm"
)

const (
	// stallFactor times the idle limit is how long the model may write nothing,
	// keep-alives or not. It covers a queue, loading, reading a long prompt on a
	// CPU and hidden reasoning, all of which come before the first token.
	stallFactor = 5
	// drainGrace is how long to wait for the end of a body whose reply is
	// complete. Only a body that was read to its end frees its connection.
	drainGrace = 100 * time.Millisecond

	// MaxLine bounds what a server can make us hold before any of it is parsed.
	MaxLine      = 64 << 20
	maxErrorBody = 64 << 10
)

// A Call is a response that is being read. Its clock runs only while it waits
// for the server, so a slow reader is never taken for a silent model.
type Call struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	body    io.ReadCloser
	lines   *bufio.Reader
	streams bool // an event has come

	timer    *time.Timer
	idle     time.Duration
	stall    time.Duration
	begun    bool
	deadline time.Time // for the model's next output
}

var errSilent = errors.New("the model went silent")

// Open sends a request. Any answer but a success is an error.
func (e *Endpoint) Open(req *http.Request) (*Call, error) {
	c := &Call{idle: e.Idle, stall: stallFactor * e.Idle}
	c.ctx, c.cancel = context.WithCancelCause(req.Context())
	c.deadline = time.Now().Add(c.stall)
	c.timer = time.AfterFunc(c.stall, func() { c.cancel(errSilent) })

	resp, err := e.do(req.WithContext(c.ctx)) //nolint:bodyclose // Call.Close does.
	c.timer.Stop()
	if err != nil {
		defer c.cancel(nil)
		return nil, c.cause(err)
	}
	c.body = resp.Body
	c.lines = bufio.NewReader(readerFunc(c.read))

	if err := e.check(resp, c.lines); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Fetch sends a request whose answer is one document, and returns that.
func (e *Endpoint) Fetch(req *http.Request) ([]byte, error) {
	c, err := e.Open(req)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return io.ReadAll(io.LimitReader(c.lines, MaxLine))
}

// Get fetches the document at a path below the URL.
func (e *Endpoint) Get(ctx context.Context, path string) ([]byte, error) {
	req, err := e.Request(ctx, path, nil)
	if err != nil {
		return nil, err
	}
	return e.Fetch(req)
}

func (e *Endpoint) check(resp *http.Response, body io.Reader) error {
	if location, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		return &llm.Error{Kind: llm.Permanent, Status: resp.StatusCode,
			Message: e.Public() + " redirects to " + public(location) + "; use that address"}
	}
	if resp.StatusCode/100 != 2 {
		// The status says enough, even if its explanation is cut short.
		words, _ := io.ReadAll(io.LimitReader(body, maxErrorBody))
		return refusal(resp.StatusCode, resp.Header, words)
	}
	if media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); media == "text/html" {
		return &llm.Error{Kind: llm.Permanent,
			Message: e.Public() + " answered with a web page, not a model's reply; check the address"}
	}
	return nil
}

// Line returns the next line without its line end, even a last one that has
// none, and after that [io.EOF].
func (c *Call) Line() ([]byte, error) {
	var line []byte
	for len(line) <= MaxLine {
		part, err := c.lines.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case err == nil, errors.Is(err, io.EOF) && len(line) > 0:
			return bytes.TrimRight(line, "\r\n"), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
	return nil, ErrTooLong
}

// Progress records that the model wrote something, which a keep-alive is not.
func (c *Call) Progress() {
	c.begun, c.deadline = true, time.Now().Add(c.stall)
}

// Thinking records that the model reasons out of sight. It may then be as long
// silent as before its first token.
func (c *Call) Thinking() {
	c.begun, c.deadline = false, time.Now().Add(c.stall)
}

// Linger gives the server at most this long for the rest of the body.
func (c *Call) Linger(limit time.Duration) {
	c.deadline = time.Now().Add(limit)
}

// Drain reads what is left after a complete reply, so that the connection can
// serve the next call.
func (c *Call) Drain() {
	c.Linger(drainGrace)
	_, _ = io.Copy(io.Discard, c.lines)
}

// Close ends the request. A server that is still writing sees its client leave.
func (c *Call) Close() {
	c.cancel(nil)
	_ = c.body.Close()
}

func (c *Call) read(p []byte) (int, error) {
	wait := time.Until(c.deadline)
	if wait <= 0 {
		return 0, errSilent
	}
	if c.begun {
		wait = min(wait, c.idle)
	}
	c.timer.Reset(wait)
	defer c.timer.Stop()

	n, err := c.body.Read(p)
	return n, c.cause(err)
}

// cause tells our own timeout from the cancellation that carried it out.
func (c *Call) cause(err error) error {
	if err != nil && errors.Is(context.Cause(c.ctx), errSilent) {
		return errSilent
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
