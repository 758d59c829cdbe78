// Package modeltest gives tests and benchmarks a model to talk to: a stand-in
// that speaks Chat Completions, the Responses API and the Messages API over real
// HTTP, and a real llama.cpp.
//
// The stand-in shares no wire code with the providers, so that it checks them.
package modeltest

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// timeout bounds a wait for something that should happen at once, so that a
// broken test fails with a reason and does not hang.
const timeout = 2 * time.Minute

// A Server is a stand-in model on a loopback port.
type Server struct {
	// URL is the base URL, ending in /v1.
	URL string

	http *httptest.Server

	mu       sync.Mutex
	requests []Request
	arrived  chan struct{} // closed, and replaced, by each request
}

// New starts a server that answers with respond until the test ends. Respond may
// block, and may be called concurrently. A request that the real API would
// refuse gets a 400. If every model would refuse it, it also fails the test.
func New(t testing.TB, respond func(Request) Reply) *Server {
	t.Helper()
	s := start(respond, t.Errorf)
	t.Cleanup(s.Close)
	return s
}

// Start is [New] outside a test: invalid requests are logged, and the caller
// closes the server.
func Start(respond func(Request) Reply) *Server {
	return start(respond, log.Printf)
}

// Instant starts a server for benchmarks, which neither parses nor keeps
// requests. Respond gets the request's number, from 1.
func Instant(respond func(n int) Reply) *Server {
	var count atomic.Int64
	s := new(Server)
	s.listen(func(api API, w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		respond(int(count.Add(1))).write(r.Context(), w, Request{API: api})
	})
	return s
}

func start(respond func(Request) Reply, complain func(format string, args ...any)) *Server {
	s := &Server{arrived: make(chan struct{})}
	s.listen(func(api API, w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // The client left before it had asked.
		}
		gone, answered := watch(r.Context())
		defer answered()

		req := Request{API: api, Header: r.Header, Body: body, Gone: gone}
		err = req.parse()
		s.record(req)
		if err == nil {
			respond(req).write(r.Context(), w, req)
			return
		}
		if !errors.As(err, new(unsupportedError)) {
			complain("modeltest: invalid request: %v", err)
		}
		Refusal(http.StatusBadRequest, err.Error()).write(r.Context(), w, req)
	})
	return s
}

// watch returns a channel that closes if ctx ends before answered is called.
// The request's own context will not do: it also ends after a complete answer.
func watch(ctx context.Context) (gone <-chan struct{}, answered func()) {
	left := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { close(left) })
	return left, func() {
		if ctx.Err() == nil {
			stop()
		}
	}
}

func (s *Server) listen(handle func(API, http.ResponseWriter, *http.Request)) {
	mux := http.NewServeMux()
	for api, path := range map[API]string{Chat: "chat/completions", Responses: "responses", Messages: "messages"} {
		mux.HandleFunc("POST /v1/"+path, func(w http.ResponseWriter, r *http.Request) { handle(api, w, r) })
	}
	// The stand-in answers to any name, and an empty list rules none out.
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"data": []}`) })
	s.http = httptest.NewServer(mux)
	s.URL = s.http.URL + "/v1"
}

// Close stops the server, and ends any reply that hangs.
func (s *Server) Close() {
	// Stop listening first, or a client that retries could start another hang.
	_ = s.http.Config.Close()
	s.http.Close()
}

func (s *Server) record(req Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, req)
	close(s.arrived)
	s.arrived = make(chan struct{})
}

// Requests returns the requests so far, in order of arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Forget drops the requests so far, for a test that makes too many to keep.
func (s *Server) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = nil
}

// Await blocks until the nth request, counted from 1, has arrived.
func (s *Server) Await(t testing.TB, n int) Request {
	t.Helper()
	deadline := time.After(timeout)
	for {
		s.mu.Lock()
		requests, arrived := s.requests, s.arrived
		s.mu.Unlock()
		if len(requests) >= n {
			return requests[n-1]
		}
		select {
		case <-arrived:
		case <-deadline:
			t.Fatalf("modeltest: waited for request %d, and only %d came", n, len(requests))
		}
	}
}
