package server

import (
	"context"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// longWorkTimeout is [workTimeout] for what grows with a session or a batch, such as a fork.
	longWorkTimeout = 10 * time.Minute
	// maxWait is the longest that a request waits for something to end.
	maxWait = 5 * time.Minute
	// writeBytes is how much a client must take within [clientTimeout].
	writeBytes = 64 << 10
)

// bounded limits the time of an endpoint's work, and lets it finish if the client hangs up or the server stops.
func bounded(serve endpoint) endpoint { return within(workTimeout, serve) }

// slow is [bounded] with more time. Its route must be long.
func slow(serve endpoint) endpoint { return within(longWorkTimeout, serve) }

func within(limit time.Duration, serve endpoint) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), limit)
		defer cancel()
		return serve(w, r.WithContext(ctx))
	}
}

// waiting makes an endpoint of one that takes the parameter "wait". It ends if the client hangs up. Its route must be long.
func waiting(serve func(http.ResponseWriter, *http.Request, time.Duration) error) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		var wait time.Duration
		if query := r.URL.Query(); query.Has("wait") {
			seconds, err := strconv.ParseFloat(query.Get("wait"), 64)
			if err != nil || seconds < 0 || math.IsNaN(seconds) {
				return badRequest("wait: got %.20q, want a number of seconds, such as 30", query.Get("wait"))
			}
			wait = time.Duration(min(seconds, maxWait.Seconds()) * float64(time.Second))
		}
		ctx, cancel := context.WithTimeout(r.Context(), wait+workTimeout)
		defer cancel()
		return serve(w, r.WithContext(ctx), wait)
	}
}

// waitSeconds is the type of the parameter "wait".
type waitSeconds float64

// A patientWriter gives a client as long as it needs for an answer, for as long as it keeps reading.
type patientWriter struct{ w http.ResponseWriter }

func (p patientWriter) Write(data []byte) (written int, _ error) {
	for piece := range slices.Chunk(data, writeBytes) {
		_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(clientTimeout)) // A writer that has no deadlines has none to move.
		n, err := p.w.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// A patientBody gives a client as long as it needs for a request's body, for as long as it keeps sending.
type patientBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func bePatient(w http.ResponseWriter, r *http.Request) {
	r.Body = patientBody{r.Body, http.NewResponseController(w)}
}

func (p patientBody) Read(into []byte) (int, error) {
	_ = p.control.SetReadDeadline(time.Now().Add(clientTimeout))
	n, err := p.ReadCloser.Read(into)
	if err == io.EOF { // The server now reads only to see the client hang up, and would take a timeout for that.
		_ = p.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
