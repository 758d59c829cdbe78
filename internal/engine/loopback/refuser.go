package loopback

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

const (
	// maxRefusals is how many connections may wait to hear their refusal. More are closed with no word,
	// so that other users cannot use up this process's file descriptors.
	maxRefusals = 32
	// refusalTime is how long each may stay.
	refusalTime = 5 * time.Second
)

// A refuser answers every request on a connection with the reason that it is refused, in HTTP or gRPC.
// It is the listener of its own server.
type refuser struct {
	server  *http.Server
	address net.Addr
	waiting chan net.Conn
	slots   chan struct{}
	closed  chan struct{}
}

type refusedConn struct {
	net.Conn
	reason  error
	release func()
}

func (c refusedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

type reasonKey struct{}

func newRefuser(address net.Addr) *refuser {
	r := &refuser{address: address, waiting: make(chan net.Conn), slots: make(chan struct{}, maxRefusals), closed: make(chan struct{})}
	r.server = &http.Server{
		Handler: http.HandlerFunc(explain), Protocols: new(http.Protocols), ReadHeaderTimeout: refusalTime, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, reasonKey{}, conn.(refusedConn).reason.Error())
		},
	}
	r.server.Protocols.SetHTTP1(true)
	r.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = r.server.Serve(r) }() // It fails only when it is closed.
	return r
}

// refuse takes a connection over, and does not wait for its peer.
func (r *refuser) refuse(conn net.Conn, reason error) {
	select {
	case r.slots <- struct{}{}:
	default:
		conn.Close()
		return
	}
	refused := refusedConn{conn, reason, sync.OnceFunc(func() { <-r.slots })}
	time.AfterFunc(refusalTime, func() { refused.Close() })
	select {
	case r.waiting <- refused:
	case <-r.closed:
	}
}

func explain(w http.ResponseWriter, request *http.Request) {
	const grpc = "application/grpc"
	reason := request.Context().Value(reasonKey{}).(string)
	if !strings.HasPrefix(request.Header.Get("Content-Type"), grpc) {
		http.Error(w, reason, http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", grpc)
	w.Header().Set("Grpc-Status", strconv.Itoa(int(codes.PermissionDenied)))
	w.Header().Set("Grpc-Message", reason)
}

func (r *refuser) Accept() (net.Conn, error) {
	select {
	case conn := <-r.waiting:
		return conn, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

// Close is called once, by the server.
func (r *refuser) Close() error {
	close(r.closed)
	return nil
}

func (r *refuser) Addr() net.Addr { return r.address }
