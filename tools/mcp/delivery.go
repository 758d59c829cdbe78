package mcp

import (
	"context"
	"net/http"
	"sync/atomic"
)

// A delivery is what a transport saw of the requests made under one context. The SDK's errors do
// not say whether a request left this process.
type delivery struct {
	left   atomic.Bool  // some of a request may have been written
	status atomic.Int32 // the HTTP status of the last POST
}

type deliveryKey struct{}

func track(ctx context.Context) (context.Context, *delivery) {
	d := &delivery{}
	return context.WithValue(ctx, deliveryKey{}, d), d
}

func deliveryOf(ctx context.Context) *delivery {
	if d, ok := ctx.Value(deliveryKey{}).(*delivery); ok {
		return d
	}
	return &delivery{}
}

func (d *delivery) mayHaveArrived() bool {
	switch d.status.Load() {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests:
		return false // Turned away at the door; 404 is how a server says that the session has ended.
	default:
		return d.left.Load()
	}
}
