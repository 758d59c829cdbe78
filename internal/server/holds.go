package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (h *Handler) getHeld(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	return answerList(w, r, func(page store.Page) ([]store.FollowUp, string, error) {
		if !query.Has("limit") { // A client that knows nothing of pages must miss no hold.
			page.Limit = 0
		}
		all, err := h.client.Held(r.Context(), query.Get("session"))
		holds, next := pageOf(all, page, func(hold store.FollowUp) string {
			return fmt.Sprintf("%020d %020d %s", hold.CreatedAt.UnixNano(), hold.Seq, hold.ID)
		})
		return holds, next, err
	})
}

func (h *Handler) getHold(w http.ResponseWriter, r *http.Request) error {
	hold, err := h.client.Hold(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, hold)
}

// decide returns the endpoint that approves, or the one that rejects.
func (h *Handler) decide(give func(*starter.Client, context.Context, api.Verdict) (store.FollowUp, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		verdict, err := readVerdict(r)
		if err != nil {
			return err
		}
		verdict.By = cmp.Or(verdict.By, "http")
		hold, err := give(h.client, r.Context(), verdict)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, hold)
	}
}

// readVerdict returns a verdict on the hold that the path names.
func readVerdict(r *http.Request) (verdict api.Verdict, _ error) {
	if err := readJSON(r, &verdict); err != nil {
		return verdict, err
	}
	id := r.PathValue("id")
	if verdict.ID != "" && verdict.ID != id {
		return verdict, badRequest(`the body names another hold than the path: send an object such as {"by": "…"}, with no id`)
	}
	verdict.ID = id
	return verdict, nil
}
