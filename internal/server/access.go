package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"strings"

	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/server/console"
	"github.com/dormouse/dormouse/internal/server/scoped"
)

// pages are the console's own files, which hold no user's data.
var pages = console.Handler()

// ServeHTTP answers on the API's port. It lets nothing past without a token, not even which routes there
// are, except for the page that a hold's link opens.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protect(w)
	if h.hasAPIToken(r) {
		h.mux.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Connection", "close") // Only the API's own token may keep one of the connections.
	if r.URL.Path == "/hold" || strings.HasPrefix(r.URL.Path, "/assets/") {
		pages.ServeHTTP(w, r)
		return
	}

	// Any site may try a scoped token, since a browser never adds one by itself, as it would a cookie.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Access-Control-Expose-Headers", "Content-Disposition, Idempotent-Replayed, Link, Retry-After")
	if r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "" {
		w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID")
		w.Header().Set("Access-Control-Max-Age", "7200")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	h.answerScoped(w, r)
}

func (h *Handler) hasAPIToken(r *http.Request) bool {
	given := bearer(r)
	sum := sha256.Sum256([]byte(given)) // Hashes have one length, so the token's stays unknown.
	return subtle.ConstantTimeCompare(sum[:], h.token[:]) == 1 && given != ""
}

// bearer returns the token in a request's header, or "".
func bearer(r *http.Request) string {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(given)
}

// ServeConsole is [Handler.Serve] for the console's port, which has the web app and asks for no token. So
// the listener must admit only those who may control every session.
func (h *Handler) ServeConsole(ctx context.Context, listener net.Listener) error {
	return h.serve(ctx, listener, loopback.RefusePages(http.HandlerFunc(h.answerConsole)))
}

func (h *Handler) answerConsole(w http.ResponseWriter, r *http.Request) {
	protect(w)
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case !strings.HasPrefix(r.URL.Path, "/v1/"):
		pages.ServeHTTP(w, r)
	case site == "cross-site" || site == "same-site": // Another site may link to a page, but not start a download.
		h.fail(w, r, refuse(http.StatusForbidden, "this port's API does not answer other sites' links: open the console"))
	case scoped.Resembles(scopedToken(r)) && !h.hasAPIToken(r): // Whoever passes one on to this port means it to count.
		h.answerScoped(w, r)
	default:
		h.mux.ServeHTTP(w, r)
	}
}

// protect keeps an answer out of caches and of other sites' frames, and of the type that it says it is.
func protect(w http.ResponseWriter) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
}
