package server

import (
	"context"
	"net/http"
	"net/url"

	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// sessionOrder is the type of the parameter "order".
type sessionOrder string

// listedSession is a session with what it has spent and what it has held.
type listedSession struct {
	sessions.Listing
	// Holds counts its own that wait for a person.
	Holds int `json:"holds"`
}

func (h *Handler) getSessions(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	statuses, err := readStatuses(r, sessions.Statuses)
	if err != nil {
		return err
	}
	order := query.Get("order")
	if query.Has("order") && order != "created" && order != "updated" {
		return badRequest("order: got %.20q, want created or updated", order)
	}
	filter := sessions.Filter{Statuses: statuses, Agent: query.Get("agent"), Parent: query.Get("parent"), Search: query.Get("q"), ByUpdate: order == "updated"}
	return answerList(w, r, func(page store.Page) ([]listedSession, string, error) {
		listings, next, err := h.Sessions.Page(r.Context(), filter, page)
		if err != nil {
			return nil, "", err
		}
		holds, err := h.client.Held(r.Context(), "")
		return withHolds(holds, listings...), next, err
	})
}

func (h *Handler) getSession(w http.ResponseWriter, r *http.Request) error {
	listing, err := h.Sessions.Lookup(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	holds, err := h.client.Held(r.Context(), listing.Name)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, withHolds(holds, listing)[0])
}

func withHolds(holds []store.FollowUp, listings ...sessions.Listing) (all []listedSession) {
	counts := map[string]int{}
	for _, hold := range holds {
		counts[hold.Session]++
	}
	for _, listing := range listings {
		all = append(all, listedSession{listing, counts[listing.Name]})
	}
	return all
}

// explanation has the sentence that `dormouse why` prints.
type explanation struct {
	starter.Explanation
	Text string `json:"text"`
}

func (h *Handler) getWhy(w http.ResponseWriter, r *http.Request) error {
	why, err := h.client.Why(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, explanation{why, h.Why(why)})
}

func (h *Handler) postCancel(w http.ResponseWriter, r *http.Request) error {
	done, err := h.Sessions.Cancel(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, done)
}

type forkRequest struct {
	Name    string `json:"name"`
	Step    int    `json:"step,omitempty"`
	At      int64  `json:"at,omitempty"`
	Nearest bool   `json:"nearest,omitempty"`
}

func (h *Handler) postFork(w http.ResponseWriter, r *http.Request) error {
	var req forkRequest
	if err := readJSON(r, &req); err != nil {
		return err
	}
	fork, err := h.client.Fork(r.Context(), r.PathValue("session"), req.Name, starter.ForkOptions{Step: req.Step, At: req.At, Nearest: req.Nearest})
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/sessions/"+url.PathEscape(fork.Session))
	return answer(w, http.StatusCreated, fork)
}

func (h *Handler) deleteSession(w http.ResponseWriter, r *http.Request) error {
	return answerRemoved(w, r.PathValue("session"), h.RemoveSession(r.Context(), r.PathValue("session")))
}

func (h *Handler) lookup(ctx context.Context, session string) (store.Session, error) {
	if err := limits.CheckName(session); err != nil {
		return store.Session{}, err
	}
	return h.client.Lookup(ctx, session)
}
