package server

import (
	"net/http"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// scheduleRequest is the part of a [starter.Schedule] that its author writes.
type scheduleRequest struct {
	ID      string        `json:"id,omitempty"`
	Session string        `json:"session"`
	Every   api.Duration  `json:"every,omitempty"`
	Cron    string        `json:"cron,omitempty"`
	Zone    string        `json:"tz,omitempty"`
	Text    string        `json:"text,omitempty"`
	Turn    api.TurnInput `json:"turn_input,omitzero"`
}

func (h *Handler) getSchedules(w http.ResponseWriter, r *http.Request) error {
	return answerList(w, r, func(page store.Page) ([]starter.Schedule, string, error) {
		return h.client.ListSchedules(r.Context(), r.URL.Query().Get("session"), page)
	})
}

func (h *Handler) postSchedule(w http.ResponseWriter, r *http.Request) error {
	var req scheduleRequest
	if err := readJSON(r, &req); err != nil {
		return err
	}
	s := starter.Schedule{ID: req.ID, Session: req.Session, Every: req.Every, Cron: req.Cron, Zone: req.Zone, Text: req.Text, Turn: req.Turn}
	if err := s.Check(); err != nil {
		return err
	}
	if err := h.checkTurn(r.Context(), s.Session, s.Turn); err != nil {
		return err
	}
	added, err := h.client.AddSchedule(r.Context(), s)
	if err != nil {
		return err
	}
	return answer(w, http.StatusCreated, added)
}

func (h *Handler) deleteSchedule(w http.ResponseWriter, r *http.Request) error {
	return answerRemoved(w, r.PathValue("id"), h.client.RemoveSchedule(r.Context(), r.PathValue("id")))
}
