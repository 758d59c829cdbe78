package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (h *Handler) postTurn(w http.ResponseWriter, r *http.Request) error {
	in, err := h.readTurn(w, r, "", func(in api.TurnInput) error { return h.checkTurn(r.Context(), r.PathValue("session"), in) })
	if err != nil {
		return err
	}
	return h.startTurn(w, r, in)
}

// readTurn reads a turn's input from JSON, or from a form that has files too, whose paths then start with
// folder. In a form, an input that check refuses ends the upload. The route must be long.
func (h *Handler) readTurn(w http.ResponseWriter, r *http.Request, folder string, check func(api.TurnInput) error) (in api.TurnInput, _ error) {
	if err := limits.CheckName(r.PathValue("session")); err != nil {
		return in, err
	}
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "multipart/form-data" {
		return h.readTurnForm(w, r, folder, func(in api.TurnInput) error {
			if err := refuseBlobs(in); err != nil {
				return err
			}
			return check(in)
		})
	}
	if err := readJSON(r, &in); err != nil {
		return in, err
	}
	return in, refuseBlobs(in)
}

func refuseBlobs(in api.TurnInput) error {
	if in.PromptBlob != "" || in.FilesBlob != "" {
		return badRequest("prompt_blob and files_blob name what is in the store, and are not taken over HTTP: send the text as prompt")
	}
	return nil
}

// startTurn sends an input that has been read, and is [bounded].
func (h *Handler) startTurn(w http.ResponseWriter, r *http.Request, in api.TurnInput) error {
	return bounded(func(w http.ResponseWriter, r *http.Request) error {
		return h.send(w, r, in, func(session, key string) (starter.Receipt, error) {
			return h.client.StartOnce(r.Context(), session, key, in)
		})
	})(w, r)
}

func (h *Handler) postWake(w http.ResponseWriter, r *http.Request) error {
	wake, err := readWakeRequest(r)
	if err != nil {
		return err
	}
	settings := api.TurnInput{Agent: r.URL.Query().Get("agent"), Model: r.URL.Query().Get("model")}
	return h.send(w, r, settings, func(session, key string) (starter.Receipt, error) {
		return h.client.WakeOnce(r.Context(), session, key, wake, settings)
	})
}

func readWakeRequest(r *http.Request) (api.Wake, error) {
	interrupt, err := isOn(r.URL.Query(), "interrupt")
	if err != nil {
		return api.Wake{}, err
	}
	body, err := readBody(r)
	if err != nil {
		return api.Wake{}, err
	}
	if text, err := asUTF8(r, body); err == nil {
		body = text
	}
	wake := readWake(body)
	wake.Interrupt = wake.Interrupt || interrupt
	return wake, nil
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
	if err := h.checkTurn(r.Context(), r.PathValue("session"), settings); err != nil {
		return err
	}
	return sendChecked(w, r, deliver)
}

func sendChecked(w http.ResponseWriter, r *http.Request, deliver func(session, key string) (starter.Receipt, error)) error {
	session, keys := r.PathValue("session"), r.Header.Values("Idempotency-Key")
	key := strings.Join(keys, "")
	if len(keys) > 1 || len(keys) == 1 && key == "" || len(key) > maxKeyBytes {
		return badRequest("Idempotency-Key: want one value of 1 to %d bytes", maxKeyBytes)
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

// checkTurn refuses settings that the session's turn could not run with.
func (h *Handler) checkTurn(ctx context.Context, session string, settings api.TurnInput) error {
	if err := settings.Validate(); err != nil {
		return badRequest("%w", err)
	}
	if settings.ResultSchema != "" {
		if err := schema.Validate([]byte(settings.ResultSchema)); err != nil {
			return badRequest("result_schema: %w", err)
		}
	}
	row, err := h.lookup(ctx, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// Left to the workflow, a mistyped name would fail a turn that is asleep.
	if !row.Status.Open() || settings.Agent != "" || settings.Model != "" || settings.Budget.USD > 0 && row.ID != "" {
		return h.admit(ctx, row, settings)
	}
	return nil
}

func (h *Handler) getResult(w http.ResponseWriter, r *http.Request, wait time.Duration) error {
	untilAsleep, err := isOn(r.URL.Query(), "until_asleep")
	if err != nil {
		return err
	}
	session, run := r.PathValue("session"), r.URL.Query().Get("run_id")
	if _, err := h.lookup(r.Context(), session); err != nil {
		return err
	}
	outcome, err := h.Sessions.Outcome(r.Context(), session, run, sessions.Patience{Wait: wait, UntilAsleep: untilAsleep})
	switch {
	case errors.Is(err, starter.ErrNoTurn):
		return refuse(http.StatusNotFound, "the session has had no such turn, or Temporal's retention of it has ended: its /transcript has what it did")
	case err != nil:
		return err
	case outcome != nil:
		return answer(w, http.StatusOK, outcome)
	}
	row, err := h.lookup(r.Context(), session)
	if err != nil {
		return err
	}
	if !row.Status.Open() { // The turn has ended this moment, and the next request gets its result.
		row.State = api.State{Status: api.StatusRunning, Step: row.Step}
	}
	return answer(w, http.StatusAccepted, row.State)
}
