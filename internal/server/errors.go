package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// refusal is an error with its HTTP status.
type refusal struct {
	error
	status int
}

func (r refusal) Unwrap() error { return r.error }

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

// problem is the body of every answer that is an error.
type problem struct {
	Error string `json:"error"`
}

// missing says, for each collection under /v1, that it lacks the thing which a wildcard of the path names.
var missing = map[string]struct{ wildcard, format string }{
	"sessions":  {"session", "there is no session %.80q: a POST to its /turns or /wake starts it"},
	"held":      {"id", "there is no hold %.80q: GET /v1/held lists them"},
	"schedules": {"id", "there is no schedule %.80q: GET /v1/schedules lists them"},
	"chains":    {"name", "there is no saved chain %.80q: GET /v1/chains lists them"},
	"templates": {"name", "there is no template %.80q: GET /v1/templates lists them"},
	"runs":      {"id", "there is no run %.80q: GET /v1/runs lists them, and batches are under /v1/batches"},
	"batches":   {"id", "there is no batch %.80q: GET /v1/batches lists them"},
	"agents":    {"agent", "no program has defined an agent %.80q: a PUT to /v1/agents/NAME does"},
}

func notFound(r *http.Request) problem {
	collection, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), "/")
	if kind, known := missing[collection]; known {
		return problem{fmt.Sprintf(kind.format, r.PathValue(kind.wildcard))}
	}
	return problem{"what the request names is not there: check the name"}
}

// explain returns an error's status and message. An error that is not the client's fault goes to the log
// alone, as it may name paths and hosts.
func (h *Handler) explain(r *http.Request, err error) (int, problem) {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status, problem{err.Error()}
	}
	switch {
	case errors.Is(err, starter.ErrKeyReused):
		return http.StatusUnprocessableEntity, problem{"Idempotency-Key: " + err.Error()}
	case errors.Is(err, starter.ErrDecided):
		return http.StatusConflict, problem{err.Error()}
	case errors.Is(err, starter.ErrBusy):
		return http.StatusConflict, problem{err.Error() + ": wait for it, cancel it, or give another id"}
	case errors.Is(err, starter.ErrWouldDiscard), errors.Is(err, starter.ErrRowsChanged):
		return http.StatusConflict, problem{err.Error() + `: give "fresh": true to discard what is stored, or another id`}
	case errors.Is(err, starter.ErrInvalid):
		return http.StatusBadRequest, problem{err.Error()}
	case errors.Is(err, store.ErrNotFound), errors.Is(err, starter.ErrNoSchedule):
		return http.StatusNotFound, notFound(r)
	case errors.Is(err, sessions.ErrCancelUnseen), errors.Is(err, starter.ErrFileGone):
		return http.StatusServiceUnavailable, problem{err.Error()}
	case errors.Is(r.Context().Err(), context.Canceled) && errors.Is(err, context.Canceled): // A client that has hung up reads nothing.
		return http.StatusServiceUnavailable, problem{"the server is stopping: try again"}
	}
	h.logger.Warn("an HTTP request failed", "route", r.Pattern, "error", err)
	return http.StatusServiceUnavailable, problem{"Temporal or the store did not answer, and the server's log says why: try again, with the same Idempotency-Key"}
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, body := h.explain(r, err)
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="dormouse"`)
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "5")
	}
	_ = answer(w, status, body) // Any string can be marshalled.
}
