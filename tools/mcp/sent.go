package mcp

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

const noticeTimeout = time.Second

// A sendState is what a transport saw of the requests made under one context. The SDK's errors do
// not say whether a request left this process.
type sendState struct {
	left    atomic.Bool  // Some of a request may have been written.
	status  atomic.Int32 // This is the HTTP status of the last POST.
	expired atomic.Bool  // The server answered 400, as its session had ended.

	ctx     context.Context
	noticed chan struct{} // It gets a value once the server was told that the context ended.
}

type sendStateKey struct{}

func track(ctx context.Context) (context.Context, *sendState) {
	s := &sendState{ctx: ctx, noticed: make(chan struct{}, 1)}
	return context.WithValue(ctx, sendStateKey{}, s), s
}

// sending gives a transport the place to note how a message fares. It calls done afterwards.
func sending(ctx context.Context) (sent *sendState, done func()) {
	s, tracked := ctx.Value(sendStateKey{}).(*sendState)
	switch {
	case !tracked:
		return &sendState{}, func() {}
	case s.ctx.Err() == nil, ctx.Err() != nil:
		return s, func() {}
	default: // Only the notice that a request was cancelled outlives that request's context.
		return &sendState{}, func() {
			select {
			case s.noticed <- struct{}{}:
			default:
			}
		}
	}
}

// awaitNotice waits until the server was told to give a call up. The SDK does that in the
// background, so a Close that came first would leave the tool running.
func (s *sendState) awaitNotice() {
	select {
	case <-s.noticed:
	case <-time.After(noticeTimeout):
	}
}

func (s *sendState) mayHaveArrived() bool {
	switch s.status.Load() {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests:
		return false // These come before any tool runs. 404 is how a server says that the session has ended.
	default:
		return s.left.Load() && !s.expired.Load()
	}
}
