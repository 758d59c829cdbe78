package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// getEvents follows a session as server-sent events, until the client, the server or the session goes.
func (h *Handler) getEvents(w http.ResponseWriter, r *http.Request) error {
	filter, after, err := readFollow(r)
	if err != nil {
		return err
	}
	select {
	case h.streams <- struct{}{}:
		defer func() { <-h.streams }()
	default:
		return refuse(http.StatusServiceUnavailable, "%d streams are open, which is the limit: close one, or try again later", cap(h.streams))
	}
	row, err := h.lookup(r.Context(), r.PathValue("session"))
	if err != nil {
		return err
	}
	if err := checkResume(row, after); err != nil {
		return err
	}
	h.stream(w, r, func(ctx context.Context, s *stream) error { return h.watch(ctx, s, row.Name, after, filter, s.show) })
	return nil
}

// readFollow returns what a stream's client asks to see, and the seq of the last event that it has.
func readFollow(r *http.Request) (_ filter, after int64, _ error) {
	query := r.URL.Query()
	filter, err := readFilter(query)
	if err != nil {
		return filter, 0, err
	}
	// A client that reconnects keeps its URL, so the header is newer than the parameter.
	last := cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("after"), "0")
	after, err = strconv.ParseInt(last, 10, 64)
	if err != nil || after < 0 {
		return filter, 0, badRequest("Last-Event-ID or after: got %.40q, want an event's seq, which is a whole number", last)
	}
	return filter, after, nil
}

func checkResume(row store.Session, after int64) error {
	if after > row.Head {
		return refuse(http.StatusConflict, "the session has %d events, and none numbered %d, so it may have been removed and made again: start from 0", row.Head, after)
	}
	return nil
}

// stream answers with the events that fill sends. If fill ends before the client or the server does, its
// error is the last.
func (h *Handler) stream(w http.ResponseWriter, r *http.Request, fill func(context.Context, *stream) error) {
	ctx, end := context.WithCancel(r.Context())
	s := &stream{w: w, end: end}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // Without this, nginx buffers the events.
	s.write(": open\n\n")
	var keepingAlive sync.WaitGroup
	defer keepingAlive.Wait()
	defer end()
	keepingAlive.Go(func() { s.keepAlive(ctx, h.keepAlive) })

	if err := fill(ctx, s); ctx.Err() == nil {
		_, body := h.explain(r, err)
		s.send("", typeError, body)
	}
}

// watch calls show with each of a session's updates that the filter passes, until ctx ends or the session goes.
func (h *Handler) watch(ctx context.Context, s *stream, session string, after int64, filter filter, show func(starter.Update)) error {
	client := h.client
	if filter.drafts {
		client = client.WithDrafts()
		s.send("", typeDraftReset, struct{}{}) // Whatever became of the drafts of an earlier connection, this one has none yet.
	}
	return client.Watch(ctx, session, after, func(update starter.Update) {
		if update.Pruned { // Whatever the filter, the client must know that it has missed events.
			s.send(idLine(update.Event.Seq-1), typePruned, map[string]int64{"through": update.Event.Seq - 1})
		}
		if filter.passes(update) {
			show(update)
		}
	})
}

func idLine(seq int64) string { return fmt.Sprintf("id: %d\n", seq) }

// stream writes server-sent events. The first write that fails is its last, so it never leaves a gap.
type stream struct {
	w   http.ResponseWriter
	end func()

	mu     sync.Mutex
	broken bool
}

// show gives an id only to what is in the transcript, since only that can be resumed from.
func (s *stream) show(update starter.Update) {
	switch {
	case update.Event != nil:
		s.send(idLine(update.Event.Seq), update.Event.Body.Type(), update.Event)
	case update.State != nil:
		s.send("", typeStatus, update.State)
	case update.Chunk != nil:
		s.send("", typeDelta, update.Chunk)
	case update.Draft != nil:
		s.send("", draftTypes[update.Draft.Status], update.Draft)
	case update.Progress != "":
		s.send("", typeProgress, map[string]string{"text": update.Progress})
	case update.Discard:
		s.send("", typeDiscard, struct{}{})
	}
}

func (s *stream) send(idLine, name string, value any) {
	data, err := json.Marshal(value) // It is one line, whatever its strings hold.
	if err != nil {
		name, data = typeError, []byte(`{"error":"an event could not be written as JSON"}`)
	}
	s.write(fmt.Sprintf("%sevent: %s\ndata: %s\n\n", idLine, name, data))
}

// keepAlive keeps proxies from closing a quiet stream, and finds a client that has gone.
func (s *stream) keepAlive(ctx context.Context, every time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
			s.write(": keep-alive\n\n")
		}
	}
}

func (s *stream) write(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken {
		return
	}
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(clientTimeout)) // A writer that has no deadlines has none to move.
	if _, err := io.WriteString(s.w, text); err != nil || control.Flush() != nil {
		s.broken = true
		s.end()
	}
}

// The types of a stream's events that are not in the transcript.
const (
	typeStatus   = "status"
	typeDelta    = "delta"
	typeDiscard  = "discard"
	typeProgress = "progress"
	typePruned   = "pruned"
	typeError    = "error"

	typeDraftReset = "draft_reset"
)

var draftTypes = map[starter.DraftStatus]string{starter.DraftWriting: "draft", starter.DraftSent: "draft_sent", starter.DraftWithdrawn: "draft_withdrawn"}

// typeUnconfirmed picks speech that is held or rejected, so that "speech" picks what may be shown.
const typeUnconfirmed = "unconfirmed_speech"

// knownTypes are what the parameter "types" can name.
var knownTypes = func() (names []string) {
	for _, body := range eventBodies {
		names = append(names, body.Type())
	}
	return append(names, typeUnconfirmed, typeStatus)
}()

// filter is what a stream's client has asked to see.
type filter struct {
	types  []string // none for all
	deltas bool
	drafts bool
}

func readFilter(query url.Values) (f filter, err error) {
	for _, list := range query["types"] {
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(knownTypes, name) {
				return f, badRequest("types: got %.40q, want some of %s", name, strings.Join(knownTypes, ","))
			}
			f.types = append(f.types, name)
		}
	}
	f.deltas, err = isOn(query, "deltas")
	if err != nil {
		return f, err
	}
	f.drafts, err = isOn(query, "drafts")
	return f, err
}

func (f filter) passes(update starter.Update) bool {
	if update.Draft != nil {
		return f.drafts
	}
	name := typeStatus
	if update.Event != nil {
		name = update.Event.Body.Type()
		if speech, ok := update.Event.Body.(store.Speech); ok && speech.Status != store.SpeechConfirmed {
			name = typeUnconfirmed
		}
	} else if update.State == nil {
		return f.deltas
	}
	return len(f.types) == 0 || slices.Contains(f.types, name)
}
