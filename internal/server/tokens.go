package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/server/link"
	"github.com/dormouse/dormouse/internal/server/scoped"
	"github.com/dormouse/dormouse/store"
)

const (
	defaultTokenLife    = time.Hour
	maxSessionTokenLife = 24 * time.Hour
	// maxTokenBytes leaves room in [maxHeaderBytes] for a browser's own headers.
	maxTokenBytes = 24 << 10
)

// tokenRequest names a session or a hold.
type tokenRequest struct {
	Session string       `json:"session,omitempty"`
	Hold    string       `json:"hold,omitempty"`
	TTL     api.Duration `json:"ttl,omitempty"`
	// Agent and Context go with each message that is sent with a session's token.
	Agent   string      `json:"agent,omitempty"`
	Context api.Context `json:"context,omitempty"`
}

type madeToken struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
	// Link is the page of a hold, with the token in it.
	Link string `json:"link,omitempty"`
}

func (h *Handler) postToken(w http.ResponseWriter, r *http.Request) error {
	if h.key == nil {
		return refuse(http.StatusConflict, "tokens are for the port of --listen, and this process has none: start `dormouse serve` with it")
	}
	var in tokenRequest
	if err := readJSON(r, &in); err != nil {
		return err
	}
	scopeOf, longest := h.sessionScope, maxSessionTokenLife
	if in.Hold != "" {
		scopeOf, longest = h.holdScope, scoped.LinkLife
	}
	life := cmp.Or(time.Duration(in.TTL), defaultTokenLife)
	switch {
	case (in.Session == "") == (in.Hold == ""):
		return badRequest(`a token opens one session or one hold: give either "session" or "hold"`)
	case life < time.Second || life > longest:
		return badRequest("ttl: got %s, want from 1s to %.0fh: make another token when this one ends", life, longest.Hours())
	}
	scope, err := scopeOf(r, in)
	if err != nil {
		return err
	}

	scope.ExpiresAt = time.Now().Add(life).Round(time.Second).UTC() // A JWT has whole seconds.
	sealed, err := h.key.Seal(scope)
	if err != nil {
		return err
	}
	if len(sealed) > maxTokenBytes {
		return badRequest("context: it makes a token of %d bytes, and the limit is %d: give ids, and have the tools look up the rest", len(sealed), maxTokenBytes)
	}
	made := madeToken{Token: sealed, ExpiresAt: scope.ExpiresAt}
	if in.Hold != "" {
		made.Link = link.Hold(h.publicURL, in.Hold, sealed)
	}
	return answer(w, http.StatusCreated, made)
}

// sessionScope leaves the token's mark among the keys of the session's inbox. Those can be there before the
// session is, and are deleted with it, so the token opens no later session of the name.
func (h *Handler) sessionScope(r *http.Request, in tokenRequest) (scoped.Scope, error) {
	scope := scoped.Scope{Session: in.Session, Mark: "token " + rand.Text(), Agent: in.Agent, Context: in.Context}
	if err := cmp.Or(limits.CheckName(in.Session), in.Context.Validate()); err != nil {
		return scope, badRequest("%w", err)
	}
	if in.Agent != "" { // A mistyped name is for the back end to hear of, not for its customer.
		if err := h.checkTurn(r.Context(), in.Session, api.TurnInput{Agent: in.Agent}); err != nil {
			return scope, err
		}
	}
	return scope, h.Store.CloseKey(r.Context(), scope.Session, scope.Mark)
}

func (h *Handler) holdScope(r *http.Request, in tokenRequest) (scoped.Scope, error) {
	if in.Agent != "" || in.Context != "" {
		return scoped.Scope{}, badRequest("a hold's token sends no message: leave out agent and context")
	}
	_, err := h.client.Hold(r.Context(), in.Hold)
	if errors.Is(err, store.ErrNotFound) {
		err = refuse(http.StatusNotFound, missing["held"].format, in.Hold)
	}
	return scoped.Scope{Hold: in.Hold}, err
}
