package server

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// eventSeq is the type of a parameter that names an event.
type eventSeq int64

// A position says where a page of a transcript begins: after an event, or going back, before one.
type position struct {
	back bool
	seq  int64
}

// positionFormat is that of a cursor.
const positionFormat = "%t %d"

func (h *Handler) getTranscript(w http.ResponseWriter, r *http.Request) error {
	return listEvents(h, w, r, func(event store.Event) (store.Event, bool) { return event, true })
}

// listEvents answers with a page of the events that the request asks for and view shows, as view shows them.
func listEvents[T any](h *Handler, w http.ResponseWriter, r *http.Request, view func(store.Event) (_ T, shown bool)) error {
	filter, err := readFilter(r.URL.Query())
	if err != nil {
		return err
	}
	return answerList(w, r, func(page store.Page) (events []T, next string, _ error) {
		from, err := readPosition(r.URL.Query(), page.Cursor)
		if err != nil {
			return nil, "", err
		}
		row, err := h.lookup(r.Context(), r.PathValue("session"))
		if err != nil || row.Head == 0 {
			return nil, "", err
		}
		if row.Pruned > 0 {
			w.Header().Set("Dormouse-Pruned-Through", strconv.FormatInt(row.Pruned, 10))
		}
		source := h.client.Events(r.Context(), row.Name, from.seq)
		if from.back {
			source = sessions.Backward(r.Context(), h.Store, row.Name, min(from.seq, row.Head+1))
		}
		var last int64
		for event, err := range source {
			if err != nil {
				return nil, "", err
			}
			item, shown := view(event)
			if !shown || !filter.passes(starter.Update{Event: &event}) {
				continue
			}
			if len(events) == page.Limit {
				next = fmt.Sprintf(positionFormat, from.back, last)
				break
			}
			events = append(events, item)
			last = event.Seq
		}
		if from.back {
			slices.Reverse(events)
		}
		return events, next, nil
	})
}

func readPosition(query url.Values, cursor string) (from position, _ error) {
	if cursor != "" {
		if _, err := fmt.Sscanf(cursor, positionFormat, &from.back, &from.seq); err != nil || from.seq < 0 {
			return from, limits.ErrCursor
		}
		return from, nil
	}
	tail, err := isOn(query, "tail")
	if err != nil {
		return from, err
	}
	name := "after"
	switch after, before := query.Has("after"), query.Has("before"); {
	case after && before, tail && (after || before):
		return from, badRequest("after, before and tail each say where the page is: give one of them")
	case tail:
		return position{back: true, seq: math.MaxInt64}, nil
	case before:
		name, from.back = "before", true
	case !after:
		return from, nil
	}
	from.seq, err = strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || from.seq < 0 {
		return from, badRequest("%s: got %.40q, want an event's seq, which is a whole number", name, query.Get(name))
	}
	return from, nil
}
