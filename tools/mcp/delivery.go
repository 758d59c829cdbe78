package mcp

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

const noticeTimeout = time.Second

// A delivery is what a transport saw of the requests made under one context. The SDK's errors do
// not say whether a request left this process.
type delivery struct {
	left    atomic.Bool  // some of a request may have been written
	status  atomic.Int32 // the HTTP status of the last POST
	expired atomic.Bool  // the server answered 400, as its session had ended

	ctx     context.Context
	noticed chan struct{} // gets a value once the server was told that the context ended
}

type deliveryKey struct{}

func track(ctx context.Context) (context.Context, *delivery) {
	d := &delivery{ctx: ctx, noticed: make(chan struct{}, 1)}
	return context.WithValue(ctx, deliveryKey{}, d), d
}

// sending gives a transport the place to note how a message fares. It calls done afterwards.
func sending(ctx context.Context) (sent *delivery, done func()) {
	d, tracked := ctx.Value(deliveryKey{}).(*delivery)
	switch {
	case !tracked:
		return &delivery{}, func() {}
	case d.ctx.Err() == nil, ctx.Err() != nil:
		return d, func() {}
	default: // Only the notice that a request was cancelled outlives that request's context.
		return &delivery{}, func() {
			select {
			case d.noticed <- struct{}{}:
			default:
			}
		}
	}
}

// awaitNotice waits until the server was told to give a call up. The SDK does that in the
// background, so a Close that came first would leave the tool running.
func (d *delivery) awaitNotice() {
	select {
	case <-d.noticed:
	case <-time.After(noticeTimeout):
	}
}

func (d *delivery) mayHaveArrived() bool {
	switch d.status.Load() {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests:
		return false // Turned away at the door; 404 is how a server says that the session has ended.
	default:
		return d.left.Load() && !d.expired.Load()
	}
}
