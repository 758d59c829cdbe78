package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/dormouse/dormouse/internal/server/scoped"
	"github.com/dormouse/dormouse/starter"
)

// The most requests, streams among them, that scoped tokens may have open: those of one session or hold,
// and all together. They count apart from [maxStreams], so they never keep out a back end or the console.
const (
	maxRequestsOfScope = 16
	maxScopedRequests  = 512
)

var (
	errNoToken = refuse(http.StatusUnauthorized, "the token is missing or wrong: send the header Authorization: Bearer TOKEN")
	errExpired = refuse(http.StatusUnauthorized, "the token has expired: ask for a new one")
	errRemoved = refuse(http.StatusUnauthorized, "the token's session was removed: ask for a new token")
	errClosed  = refuse(http.StatusForbidden, "this token opens only one session's conversation, or one hold: use the API's own token for the rest")
)

// scopedEndpoints is all that a scoped token may call, by the id of the route. Any other route is closed to
// it. The endpoints that answer JSON are their own, and name each field that they show, so a field that is
// added to a session, an event or a hold stays hidden too.
func (h *Handler) scopedEndpoints() map[string]endpoint {
	return map[string]endpoint{
		"getSession":    h.ofSession(h.getBareSession),
		"startTurn":     h.ofSession(h.postPrompt),
		"wakeSession":   h.ofSession(h.postInterrupt),
		"followSession": h.ofSession(h.followConversation),
		"listEvents":    h.ofSession(h.getConversation),
		"getSentFile":   h.ofSession(h.getConfirmedFile),

		"getHold":     ofHold(h.getBareHold),
		"getHeldFile": ofHold(h.getHeldFile),
		"approveHold": ofHold(h.decideByLink((*starter.Client).Approve)),
		"rejectHold":  ofHold(h.decideByLink((*starter.Client).Reject)),
	}
}

// scopedRoutes is the API as a scoped token finds it.
func (h *Handler) scopedRoutes() []route {
	routes, open := h.routes(), h.scopedEndpoints()
	for i, route := range routes {
		routes[i].serve = open[route.id]
		if routes[i].serve == nil {
			routes[i].serve = func(http.ResponseWriter, *http.Request) error { return errClosed }
		}
	}
	return routes
}

// scopedToken returns what a request offers as a token. EventSource and a link to a download cannot set a
// header, so a GET may have it in the query.
func scopedToken(r *http.Request) string {
	if r.Method != http.MethodGet {
		return bearer(r)
	}
	return cmp.Or(bearer(r), r.URL.Query().Get("token"))
}

type scopeKey struct{}

func scopeOf(r *http.Request) scoped.Scope { return r.Context().Value(scopeKey{}).(scoped.Scope) }

// answerScoped answers a request that must have a scoped token.
func (h *Handler) answerScoped(w http.ResponseWriter, r *http.Request) {
	scope, err := h.openToken(scopedToken(r))
	if err != nil {
		h.fail(w, r, err)
		return
	}
	done, err := h.scopedRequests.begin(scope)
	if err != nil {
		h.fail(w, r, err)
		return
	}
	defer done()

	r = r.Clone(context.WithValue(r.Context(), scopeKey{}, scope))
	if query, err := url.ParseQuery(r.URL.RawQuery); err == nil { // The route refuses one that cannot be read.
		query.Del("token")
		r.URL.RawQuery = query.Encode()
	}
	h.scopedMux.ServeHTTP(w, r)
}

func (h *Handler) openToken(given string) (scoped.Scope, error) {
	if h.key == nil {
		return scoped.Scope{}, errNoToken
	}
	scope, err := h.key.Open(given, time.Now())
	switch {
	case errors.Is(err, scoped.ErrExpired):
		return scope, errExpired
	case err != nil:
		return scope, errNoToken
	}
	return scope, nil
}

// ofSession opens an endpoint to the token of the session that the path names.
func (h *Handler) ofSession(serve endpoint) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		if scopeOf(r).Session != r.PathValue("session") {
			return errClosed
		}
		if err := h.stillOpens(r.Context(), scopeOf(r)); err != nil {
			return err
		}
		return serve(w, r)
	}
}

// ofHold opens an endpoint to the token of the hold that the path names.
func ofHold(serve endpoint) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		if scopeOf(r).Hold != r.PathValue("id") {
			return errClosed
		}
		return serve(w, r)
	}
}

// stillOpens says why a session's token no longer does.
func (h *Handler) stillOpens(ctx context.Context, scope scoped.Scope) error {
	if !time.Now().Before(scope.ExpiresAt) {
		return errExpired
	}
	marked, err := h.Store.HasKey(ctx, scope.Session, scope.Mark)
	if err == nil && !marked {
		return errRemoved
	}
	return err
}

// openRequests counts the requests that are under way, by what their tokens open. To make more tokens for
// a session therefore gives no more room.
type openRequests struct {
	mu      sync.Mutex
	byScope map[scoped.Scope]int
	total   int
}

func (o *openRequests) begin(scope scoped.Scope) (done func(), _ error) {
	opened := scoped.Scope{Session: scope.Session, Hold: scope.Hold}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.byScope[opened] >= maxRequestsOfScope:
		return nil, refuse(http.StatusTooManyRequests, "%d requests and streams are open for what this token opens, which is the limit: close one", maxRequestsOfScope)
	case o.total >= maxScopedRequests:
		return nil, refuse(http.StatusServiceUnavailable, "the server has no room for another request: try again later")
	}
	o.add(opened, 1)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.add(opened, -1)
	}, nil
}

func (o *openRequests) add(opened scoped.Scope, n int) {
	if o.byScope == nil {
		o.byScope = map[scoped.Scope]int{}
	}
	o.total += n
	o.byScope[opened] += n
	if o.byScope[opened] == 0 {
		delete(o.byScope, opened)
	}
}
