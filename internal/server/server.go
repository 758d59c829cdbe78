// Package server is dormouse's HTTP API: it starts, wakes and follows sessions, and decides on holds,
// for whoever has its token. It is a thin layer on package starter, and keeps nothing itself.
package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/scoped"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// The limits that docs/reference/limits.md states.
const (
	minTokenLength = 16
	maxBodyBytes   = 1 << 20
	maxHeaderBytes = 32 << 10
	maxKeyBytes    = 255
	maxStreams     = 256
	maxConnections = 1024

	headerTimeout = 10 * time.Second
	// clientTimeout is how long a client has to send its request, or to take one write.
	clientTimeout = 30 * time.Second
	// workTimeout is how long Temporal and the store have for one request.
	workTimeout  = 30 * time.Second
	idleTimeout  = time.Minute
	drainTimeout = 5 * time.Second
	keepAlive    = 15 * time.Second
)

// Config is what a [Handler] needs. All of it is required. Package app fills it in, and hands over its
// own rules as functions, such as Admit, since this package may not import it.
type Config struct {
	Client *starter.Client
	Data
	// Token is what a request to the API's port must bear. See [CheckToken].
	Token string
	// PublicURL is where people reach the API's port, with no last slash.
	PublicURL string
	// ConsoleOnly is for a process that has no port for the API. It may then have no Token.
	ConsoleOnly bool
	// Admit says why the worker could not run a turn of the session with this input, such as an unknown
	// model. A refusal is a [starter.ErrInvalid]. The session is zero if it is new.
	Admit  func(context.Context, store.Session, api.TurnInput) error
	Agents Agents
	Logger *slog.Logger
}

// Handler answers the API's requests.
type Handler struct {
	Data
	client *starter.Client
	token  [sha256.Size]byte
	admit  func(context.Context, store.Session, api.TurnInput) error
	agents Agents
	logger *slog.Logger
	mux    *http.ServeMux

	// key is that of the scoped tokens, or nil if there is no token to make it from.
	key            *scoped.Key
	publicURL      string
	scopedMux      *http.ServeMux
	scopedRequests openRequests

	// streams holds one value for each open stream.
	streams   chan struct{}
	keepAlive time.Duration
}

// CheckToken refuses a token that is short, or that a header could not carry. It never quotes it.
func CheckToken(token string) error {
	switch {
	case len(token) < minTokenLength:
		return fmt.Errorf("the token has fewer than %d characters", minTokenLength)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the token has a space, a line break or a character that is not ASCII")
	}
	return nil
}

// New returns a handler. It fails only as [CheckToken] does.
func New(cfg Config) (*Handler, error) {
	if err := CheckToken(cfg.Token); err != nil && !cfg.ConsoleOnly {
		return nil, err
	}
	h := &Handler{
		Data:   cfg.Data,
		client: cfg.Client, token: sha256.Sum256([]byte(cfg.Token)), admit: cfg.Admit, agents: cfg.Agents, logger: cfg.Logger,
		streams: make(chan struct{}, maxStreams), keepAlive: keepAlive, publicURL: cfg.PublicURL,
	}
	if cfg.Token != "" {
		h.key = scoped.NewKey(cfg.Token)
	}
	h.mux = h.newMux(h.routes())
	h.scopedMux = h.newMux(h.scopedRoutes())
	return h, nil
}

// Serve answers on the listener until ctx ends. It then ends the streams, and gives other requests
// five seconds.
func (h *Handler) Serve(ctx context.Context, listener net.Listener) error {
	return h.serve(ctx, listener, h)
}

func (h *Handler) serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(h.logger.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       clientTimeout,
		WriteTimeout:      workTimeout + clientTimeout,
		IdleTimeout:       idleTimeout,
	}
	defer server.Close()
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	select {
	case err := <-ended:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	_ = server.Shutdown(drain) // Close ends what is left.
	<-ended
	return nil
}
