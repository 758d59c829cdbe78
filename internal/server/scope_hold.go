package server

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// bareHold is what a hold's token reads: what the held webhook has said already, and what became of it. A
// call's result is left out, since it is for the agent, and nobody chose to show it.
type bareHold struct {
	ID        string             `json:"id"`
	Session   string             `json:"session"`
	Kind      store.FollowUpKind `json:"kind"`
	CreatedAt time.Time          `json:"created_at"`
	ExpiresAt time.Time          `json:"expires_at,omitzero"`
	Context   api.Context        `json:"context,omitempty"`
	Reason    string             `json:"reason,omitempty"`
	Text      string             `json:"text,omitempty"`
	Files     []bareFile         `json:"files,omitempty"`
	Call      *bareCall          `json:"call,omitempty"`
	Verdict   *store.Verdict     `json:"verdict,omitempty"`
	Outcome   *store.Outcome     `json:"outcome,omitempty"`
}

type bareCall struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Builtin   bool            `json:"builtin,omitempty"`
}

func bareHoldOf(f store.FollowUp) bareHold {
	bare := bareHold{
		ID: f.ID, Session: f.Session, Kind: f.Kind, CreatedAt: f.CreatedAt, ExpiresAt: f.ExpiresAt,
		Context: f.Context, Reason: f.Reason, Text: f.Text, Files: bareFiles(f.Files),
	}
	if c := f.Call; c != nil {
		bare.Call = &bareCall{Name: c.Name, Arguments: c.Arguments, Builtin: c.Builtin}
	}
	if v := f.Verdict; v != nil {
		bare.Verdict = &store.Verdict{Approved: v.Approved, Expired: v.Expired, Cancelled: v.Cancelled, Text: v.Text, Reason: v.Reason, By: v.By, At: v.At}
	}
	if o := f.Outcome; o != nil {
		bare.Outcome = &store.Outcome{Status: o.Status, At: o.At}
	}
	return bare
}

func (h *Handler) getBareHold(w http.ResponseWriter, r *http.Request) error {
	hold, err := h.client.Hold(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, bareHoldOf(hold))
}

// decideByLink is [Handler.decide] for a hold's token. The record says that a link was used, as the name
// is only what its holder typed.
func (h *Handler) decideByLink(give func(*starter.Client, context.Context, api.Verdict) (store.FollowUp, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		given, err := readVerdict(r)
		if err != nil {
			return err
		}
		verdict := api.Verdict{ID: given.ID, Text: given.Text, Reason: given.Reason, By: "link"}
		if given.By != "" {
			verdict.By = given.By + " (link)"
		}
		hold, err := give(h.client, r.Context(), verdict)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, bareHoldOf(hold))
	}
}
