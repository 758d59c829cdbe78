package server

import (
	"cmp"
	"context"
	"net/http"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (h *Handler) getHeld(w http.ResponseWriter, r *http.Request) error {
	holds, err := h.client.Held(r.Context(), r.URL.Query().Get("session"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, append([]store.FollowUp{}, holds...))
}

// decide returns the endpoint that approves, or the one that rejects.
func (h *Handler) decide(give func(*starter.Client, context.Context, api.Verdict) (store.FollowUp, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		var verdict api.Verdict
		if err := readJSON(r, &verdict); err != nil {
			return err
		}
		id := r.PathValue("id")
		if verdict.ID != "" && verdict.ID != id {
			return badRequest(`the body names another hold than the path: send an object such as {"by": "…"}, with no id`)
		}
		verdict.ID, verdict.By = id, cmp.Or(verdict.By, "http")
		hold, err := give(h.client, r.Context(), verdict)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, hold)
	}
}
