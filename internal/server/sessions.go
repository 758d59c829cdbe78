package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (h *Handler) getSession(w http.ResponseWriter, r *http.Request) error {
	row, err := h.lookup(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, row)
}

func (h *Handler) postTurn(w http.ResponseWriter, r *http.Request) error {
	var in api.TurnInput
	if err := readJSON(r, &in); err != nil {
		return err
	}
	if in.PromptBlob != "" || in.FilesBlob != "" {
		return badRequest("prompt_blob and files_blob name what is in the store, and are not taken over HTTP: send the text as prompt")
	}
	return h.send(w, r, in, func(session, key string) (starter.Receipt, error) {
		return h.client.StartOnce(r.Context(), session, key, in)
	})
}

func (h *Handler) postWake(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	interrupt, err := isOn(query, "interrupt")
	if err != nil {
		return err
	}
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if text, err := asUTF8(r, body); err == nil {
		body = text
	}
	settings := api.TurnInput{Agent: query.Get("agent"), Model: query.Get("model")}
	wake := readWake(body)
	wake.Interrupt = wake.Interrupt || interrupt
	return h.send(w, r, settings, func(session, key string) (starter.Receipt, error) {
		return h.client.WakeOnce(r.Context(), session, key, wake, settings)
	})
}

// readWake is not [inbox.ParseWake]: the body may be a third party's, and must not set a turn's
// settings or pass for a follow-up's outcome.
func readWake(body []byte) api.Wake {
	if !utf8.Valid(body) { // To refuse it would lose an alert, whose sender may never look at the answer.
		return api.Wake{Text: escapeBytes(body)}
	}
	var wake api.Wake
	if json.Unmarshal(body, &wake.Text) == nil {
		return wake
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(body, &object) == nil {
		delete(object, "text")
		delete(object, "interrupt")
		if len(object) == 0 && json.Unmarshal(body, &wake) == nil {
			return wake
		}
	}
	return api.Wake{Text: string(body)}
}

// escapeBytes writes each byte that is not UTF-8 as Python does, so that the rest can still be read.
func escapeBytes(data []byte) string {
	var text []byte
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			text = fmt.Appendf(text, `\x%02x`, data[0])
		} else {
			text = append(text, data[:size]...)
		}
		data = data[size:]
	}
	return string(text)
}

// send is what a turn and a wake have in common: the checks before, and the answer after.
func (h *Handler) send(w http.ResponseWriter, r *http.Request, settings api.TurnInput, deliver func(session, key string) (starter.Receipt, error)) error {
	session, keys := r.PathValue("session"), r.Header.Values("Idempotency-Key")
	key := strings.Join(keys, "")
	if len(keys) > 1 || len(keys) == 1 && key == "" || len(key) > maxKeyBytes {
		return badRequest("Idempotency-Key: want one value of 1 to %d bytes", maxKeyBytes)
	}
	if err := settings.Validate(); err != nil {
		return badRequest("%w", err)
	}
	if settings.ResultSchema != "" {
		if err := schema.Validate([]byte(settings.ResultSchema)); err != nil {
			return badRequest("result_schema: %w", err)
		}
	}
	row, err := h.lookup(r.Context(), session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// Left to the workflow, a mistyped name would fail a turn that is asleep.
	if !row.Status.Open() || settings.Agent != "" || settings.Model != "" || settings.Budget.USD > 0 && row.ID != "" {
		if err := h.admit(r.Context(), row, settings); err != nil {
			return badRequest("%w", err)
		}
	}
	receipt, err := deliver(session, key)
	if err != nil {
		return err
	}
	if receipt.Repeat {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.Header().Set("Location", "/v1/sessions/"+url.PathEscape(session))
	return answer(w, http.StatusAccepted, receipt)
}

func (h *Handler) lookup(ctx context.Context, session string) (store.Session, error) {
	if err := limits.CheckName(session); err != nil {
		return store.Session{}, err
	}
	return h.client.Lookup(ctx, session)
}
