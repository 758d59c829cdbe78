package modeltest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/dormouse/dormouse/llm"
)

// A stream is a reply's events in one API: those that write it, and those that end it.
type stream struct{ deltas, end []object }

// write sends the reply as the request's API would. Write errors mean that the client has left, which is
// its right.
func (r Reply) write(ctx context.Context, w http.ResponseWriter, req Request) {
	maps.Copy(w.Header(), r.Header)
	if r.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(r.Status)
		_, _ = io.WriteString(w, r.Body)
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	send := func(events []object) {
		for _, event := range events {
			if name, ok := event["type"]; ok {
				fmt.Fprintf(w, "event: %s\n", name)
			}
			fmt.Fprintf(w, "data: %s\n\n", encode(event))
		}
	}
	var s stream
	switch req.API {
	case Responses:
		s = r.responsesStream()
	case Messages:
		s = r.messagesStream(req.binding)
	default:
		s = r.chatStream()
	}
	send(s.deltas)
	if r.Hang {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Release:
		case <-ctx.Done():
			return
		}
	}
	if r.Cut {
		return
	}
	send(s.end)
	if req.API == Chat {
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	}
}

// halves cuts text in two, between characters, so that clients must join deltas.
func halves(text string) []string {
	middle := len(text) / 2
	for middle > 0 && !utf8.RuneStart(text[middle]) {
		middle--
	}
	return slices.DeleteFunc([]string{text[:middle], text[middle:]}, func(half string) bool { return half == "" })
}

func (r Reply) finishReason() string {
	if len(r.Calls) > 0 {
		return cmp.Or(r.FinishReason, "tool_calls")
	}
	return cmp.Or(r.FinishReason, "stop")
}

func (r Reply) usage() llm.Usage {
	return *cmp.Or(r.Usage, &llm.Usage{InputTokens: InputTokens, OutputTokens: OutputTokens})
}

// sign stands for a server's signature. It needs no state, so any stand-in can check any other's.
func sign(values ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(encode(object{"signed": values}))))
}
