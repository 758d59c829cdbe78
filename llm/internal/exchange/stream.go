package exchange

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
)

const (
	// stallFactor times the idle limit is how long the model may write nothing,
	// keep-alives or not. It covers a queue, loading, reading a long prompt on a
	// CPU and hidden reasoning, all of which come before the first token.
	stallFactor = 5
	// drainGrace is how long to wait for the end of a body whose reply is
	// complete. Only a body that was read to its end frees its connection.
	drainGrace = 100 * time.Millisecond

	// maxLine bounds what a server can make us hold before any of it is parsed.
	maxLine      = 64 << 20
	maxErrorBody = 64 << 10
)

// A Stream is the body of a response that is being read. Its clock runs only while it waits
// for the server, so a slow reader is never taken for a silent model.
type Stream struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	body    io.ReadCloser
	lines   *bufio.Reader
	streams bool // An event has come.

	timer    *time.Timer
	idle     time.Duration
	stall    time.Duration
	begun    bool
	deadline time.Time // The model must write again by then.
}

var errSilent = errors.New("the model went silent")

// Open posts body as JSON to a path below the URL, or makes a GET if body is nil. Any answer but a
// success is an error. The caller closes the stream.
func (e *Endpoint) Open(ctx context.Context, path string, body any) (*Stream, error) {
	req, err := e.request(ctx, path, body)
	if err != nil {
		return nil, err
	}
	s := &Stream{idle: e.config.IdleTimeout, stall: stallFactor * e.config.IdleTimeout}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.deadline = time.Now().Add(s.stall)
	s.timer = time.AfterFunc(s.stall, func() { s.cancel(errSilent) })

	resp, err := e.do(req.WithContext(s.ctx)) //nolint:bodyclose // Stream.Close does.
	s.timer.Stop()
	if err != nil {
		defer s.cancel(nil)
		return nil, s.cause(err)
	}
	s.body = resp.Body
	s.lines = bufio.NewReader(readerFunc(s.read))

	if err := e.check(resp, s.lines); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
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

// A Stage is how far a reply has come.
type Stage int

// The stages of a reply.
const (
	Writing Stage = iota
	// Thinking may go on out of sight, so the model may be silent for as long as before its first token.
	Thinking
	Ended
)

// Receive gives add each piece that next reads, until add says that the reply has ended. Next is
// [Stream.Event] or [Stream.Line], and add writes to reply.
func (s *Stream) Receive(next func() ([]byte, error), reply *draft.Draft, add func(piece []byte) (Stage, error)) error {
	for {
		piece, err := next()
		if err != nil {
			return err
		}
		size := reply.Size()
		stage, err := add(piece)
		if err := cmp.Or(err, reply.Err()); err != nil {
			return err
		}
		if stage == Ended {
			s.Drain()
			return nil
		}
		if reply.Size() > size {
			s.Progress(stage)
		}
	}
}

// Progress records that the model wrote something, which a keep-alive is not.
func (s *Stream) Progress(stage Stage) {
	s.begun = stage == Writing
	s.deadline = time.Now().Add(s.stall)
}

// Linger gives the server at most this long for the rest of the body.
func (s *Stream) Linger(limit time.Duration) {
	s.deadline = time.Now().Add(limit)
}

// Drain reads what is left after a complete reply, so that the connection can
// serve the next call.
func (s *Stream) Drain() {
	s.Linger(drainGrace)
	_, _ = io.Copy(io.Discard, s.lines)
}

// Close ends the request. A server that is still writing sees its client leave.
func (s *Stream) Close() {
	s.cancel(nil)
	_ = s.body.Close()
}

func (s *Stream) read(p []byte) (int, error) {
	wait := time.Until(s.deadline)
	if wait <= 0 {
		return 0, errSilent
	}
	if s.begun {
		wait = min(wait, s.idle)
	}
	s.timer.Reset(wait)
	defer s.timer.Stop()

	n, err := s.body.Read(p)
	return n, s.cause(err)
}

// cause tells our own timeout from the cancellation that carried it out.
func (s *Stream) cause(err error) error {
	if err != nil && errors.Is(context.Cause(s.ctx), errSilent) {
		return errSilent
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
