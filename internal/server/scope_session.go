package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A session's token takes part in the conversation: it sends prompts, and reads them and the speech that
// was confirmed. It is meant for a stranger's browser.

const (
	// uploadFolder is where its files land, so that none replaces the agent's own, or is imported by a cell.
	uploadFolder = "uploads/"
	// maxScopedUploadBytes is the most that one of its messages may hold.
	maxScopedUploadBytes = 100 << 20
	// beginPoll is how often its stream looks for a session that has yet to begin.
	beginPoll = 200 * time.Millisecond
)

var errSetting = refuse(http.StatusForbidden, "a session's token sends a prompt and files, and sets nothing: leave out the rest")

// bareStatus has no reason, which may quote the model or a failure.
type bareStatus struct {
	Session string     `json:"session,omitempty"`
	Status  api.Status `json:"status"`
}

// A line is a prompt or confirmed speech. Its keys are those of the event.
type line struct {
	ID     string             `json:"id"`
	Seq    int64              `json:"seq"`
	At     time.Time          `json:"at"`
	Type   string             `json:"type"`
	Text   string             `json:"text"`
	Files  []bareFile         `json:"files,omitempty"`
	Source store.Source       `json:"source,omitempty"`
	Status store.SpeechStatus `json:"status,omitempty"`
}

type bareFile struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// lineOf returns an event's line, if it is part of the conversation. A wake is not: it is the word of a
// program, a schedule or a reviewer.
func lineOf(event store.Event) (_ line, ok bool) {
	l := line{ID: event.ID, Seq: event.Seq, At: event.At.UTC(), Type: event.Body.Type()}
	if message, ok := event.Body.(store.UserMessage); ok && message.Source == store.SourcePrompt {
		l.Text, l.Files, l.Source = message.Text, bareFiles(message.Files), message.Source
		return l, true
	}
	if speech, ok := event.Body.(store.Speech); ok && speech.Status == store.SpeechConfirmed {
		l.Text, l.Files, l.Status = speech.Text, bareFiles(speech.Files), speech.Status
		return l, true
	}
	return line{}, false
}

func bareFiles(all []store.File) (bare []bareFile) {
	for _, file := range all {
		if file.Mode.IsRegular() {
			bare = append(bare, bareFile{file.Path, file.Size})
		}
	}
	return bare
}

func (h *Handler) getBareSession(w http.ResponseWriter, r *http.Request) error {
	row, err := h.lookup(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, bareStatus{row.Name, row.Status})
}

// getConversation is empty for a session that has yet to begin, so a page needs no case for its first visit.
func (h *Handler) getConversation(w http.ResponseWriter, r *http.Request) error {
	err := listEvents(h, w, r, lineOf)
	if errors.Is(err, store.ErrNotFound) {
		return answer(w, http.StatusOK, []line{})
	}
	return err
}

func (h *Handler) getConfirmedFile(w http.ResponseWriter, r *http.Request) error {
	row, err := h.lookup(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	for event, err := range sessions.Backward(r.Context(), h.Store, row.Name, row.Head+1) {
		if err != nil {
			return err
		}
		if _, shown := lineOf(event); shown && event.ID == r.PathValue("id") {
			return h.getSentFile(w, r)
		}
	}
	return h.download(w, r, files.Content{}, fs.ErrNotExist)
}

// followConversation is [Handler.getEvents] for a session's token, and ends when that does. It may be
// opened before the session's first message.
func (h *Handler) followConversation(w http.ResponseWriter, r *http.Request) error {
	filter, after, err := readFollow(r)
	if err != nil {
		return err
	}
	if filter.deltas {
		return refuse(http.StatusForbidden, "deltas have the model's scratchpad, which a session's token may not read: use drafts=true")
	}
	row, err := h.lookup(r.Context(), r.PathValue("session"))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err := checkResume(row, after); err != nil {
		return err
	}
	h.stream(w, r, func(ctx context.Context, s *stream) error {
		ctx, cancel := context.WithDeadlineCause(ctx, scopeOf(r).ExpiresAt, errExpired)
		defer cancel()
		err := h.awaitSession(ctx, r)
		if err == nil {
			err = h.watch(ctx, s, r.PathValue("session"), after, filter, showConversation(s))
		}
		return cmp.Or(context.Cause(ctx), err)
	})
	return nil
}

// awaitSession returns once the token's session has begun.
func (h *Handler) awaitSession(ctx context.Context, r *http.Request) error {
	for {
		_, err := h.Store.Session(ctx, scopeOf(r).Session)
		if closed := h.stillOpens(ctx, scopeOf(r)); closed != nil || !errors.Is(err, store.ErrNotFound) {
			return cmp.Or(closed, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(beginPoll):
		}
	}
}

// showConversation is [stream.show] for a session's token.
func showConversation(s *stream) func(starter.Update) {
	var last api.Status
	return func(update starter.Update) {
		switch {
		case update.Event != nil:
			if l, shown := lineOf(*update.Event); shown {
				s.send(idLine(l.Seq), l.Type, l)
			}
		case update.Draft != nil:
			s.show(update)
		case update.State != nil:
			if status := update.State.Status; status != last || !status.Open() { // Each turn has its end.
				s.send("", typeStatus, bareStatus{Status: status})
			}
			last = update.State.Status
		}
	}
}

func (h *Handler) postPrompt(w http.ResponseWriter, r *http.Request) error {
	onlyPrompt := func(in api.TurnInput) error {
		if in != (api.TurnInput{Prompt: in.Prompt, FilesBlob: in.FilesBlob}) {
			return errSetting
		}
		return nil
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxScopedUploadBytes)
	in, err := h.readTurn(w, r, uploadFolder, onlyPrompt)
	if errors.As(err, new(*http.MaxBytesError)) {
		return refuse(http.StatusRequestEntityTooLarge, "the message is over the limit of %d MiB: send fewer or smaller files", maxScopedUploadBytes>>20)
	}
	if err := cmp.Or(err, onlyPrompt(in)); err != nil {
		return err
	}
	if in == (api.TurnInput{}) { // That would resume a turn which has spent its budget, or was cancelled.
		return badRequest("the message is empty: send a prompt or files")
	}
	return bounded(func(w http.ResponseWriter, r *http.Request) error {
		return h.sendScoped(w, r, in, func(key string, in api.TurnInput) (starter.Receipt, error) {
			return h.client.StartOnce(r.Context(), scopeOf(r).Session, key, in)
		})
	})(w, r)
}

// postInterrupt is [Handler.postWake] for a session's token. Its text is a prompt, as the model must not take
// it for the word of the program or the monitor that it waits for.
func (h *Handler) postInterrupt(w http.ResponseWriter, r *http.Request) error {
	if query := r.URL.Query(); query.Has("agent") || query.Has("model") {
		return errSetting
	}
	given, err := readWakeRequest(r)
	if err != nil {
		return err
	}
	session := scopeOf(r).Session
	if given.Text == "" {
		row, err := h.lookup(r.Context(), session)
		if err != nil {
			return err
		}
		if !given.Interrupt || row.Status != api.StatusRunning {
			return badRequest("the message is empty, and interrupts no step: send a text")
		}
	}
	return h.sendScoped(w, r, api.TurnInput{Prompt: given.Text}, func(key string, in api.TurnInput) (starter.Receipt, error) {
		if in.Prompt == "" {
			return h.client.WakeOnce(r.Context(), session, key, api.Wake{Interrupt: true}, in)
		}
		return h.client.WakeOnce(r.Context(), session, key, api.Wake{Turn: &in, Interrupt: given.Interrupt}, api.TurnInput{})
	})
}

// sendScoped is [Handler.send] with the token's agent and context.
func (h *Handler) sendScoped(w http.ResponseWriter, r *http.Request, in api.TurnInput, deliver func(key string, in api.TurnInput) (starter.Receipt, error)) error {
	scope := scopeOf(r)
	if err := h.stillOpens(r.Context(), scope); err != nil { // An upload can take any time.
		return err
	}
	if err := in.Validate(); err != nil {
		return badRequest("%w", err)
	}
	in.Agent, in.Context = scope.Agent, scope.Context
	if err := h.checkTurn(r.Context(), scope.Session, in); err != nil { // It may name models, profiles and paths.
		h.logger.Warn("a message from a session's token was refused", "session", scope.Session, "error", err)
		return refuse(http.StatusServiceUnavailable, "the agent cannot take a message now, and the server's log says why: try again later")
	}
	return sendChecked(w, r, func(_, key string) (starter.Receipt, error) {
		if key != "" { // A key that the back end is yet to use must stay its own.
			key = "\x00token " + key
		}
		return deliver(key, in)
	})
}
