package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// maxDrainBytes is how much of a body that is too large is read, and dropped, before it is refused.
const maxDrainBytes = 128 << 20

// refusal is an error with its HTTP status.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

// problem is the body of every answer that is an error.
type problem struct {
	Error string `json:"error"`
}

// explain returns an error's status and message. An error that is not the client's fault goes to the log
// alone, as it may name paths and hosts.
func (h *Handler) explain(r *http.Request, err error) (int, problem) {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status, problem{err.Error()}
	}
	switch {
	case errors.Is(err, starter.ErrKeyReused):
		return http.StatusUnprocessableEntity, problem{"Idempotency-Key: " + err.Error()}
	case errors.Is(err, starter.ErrDecided):
		return http.StatusConflict, problem{err.Error()}
	case errors.Is(err, starter.ErrInvalid):
		return http.StatusBadRequest, problem{err.Error()}
	case errors.Is(err, store.ErrNotFound) && r.PathValue("id") != "":
		return http.StatusNotFound, problem{fmt.Sprintf("there is no hold %.80q: GET /v1/held lists them", r.PathValue("id"))}
	case errors.Is(err, store.ErrNotFound) && r.PathValue("agent") != "":
		return http.StatusNotFound, problem{fmt.Sprintf("no program has defined an agent %.80q: a PUT to /v1/agents/NAME does", r.PathValue("agent"))}
	case errors.Is(err, store.ErrNotFound):
		return http.StatusNotFound, problem{fmt.Sprintf("there is no session %.80q: a POST to its /turns or /wake starts it", r.PathValue("session"))}
	}
	h.logger.Warn("an HTTP request failed", "route", r.Pattern, "error", err)
	return http.StatusServiceUnavailable, problem{"Temporal or the store did not answer, and the server's log says why: try again, with the same Idempotency-Key"}
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, body := h.explain(r, err)
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "5")
	}
	_ = answer(w, status, body) // Any string can be marshalled.
}

func answer(w http.ResponseWriter, status int, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // If the client has gone, there is nobody to tell.
	return nil
}

func readBody(r *http.Request) ([]byte, error) {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, refuse(http.StatusUnsupportedMediaType, "the body is encoded as %.20q: send it uncompressed", encoding)
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	if err != nil {
		return nil, badRequest("the body did not arrive whole within %s: send it again", clientTimeout)
	}
	if len(body) > maxBodyBytes {
		// A client that is cut off while it still sends sees a reset, and never the answer.
		_, _ = io.CopyN(io.Discard, r.Body, maxDrainBytes)
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes: send less", maxBodyBytes)
	}
	return body, nil
}

// asUTF8 decodes a body by its byte order mark, or the charset of its Content-Type. One that is UTF-8
// already stays, as clients often name a default that they do not use.
func asUTF8(r *http.Request, body []byte) ([]byte, error) {
	if utf8.Valid(body) && !slices.Contains(body, 0) { // ASCII in UTF-16 is valid, too.
		return body, nil
	}
	_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // A faulty one names no charset.
	return textfile.Encoding(parameters["charset"]).ReadAll(bytes.NewReader(body), utf8.UTFMax*len(body))
}

// readJSON leaves value as it is if the body is empty.
func readJSON(r *http.Request, value any) error {
	body, err := readBody(r)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	body, err = asUTF8(r, body)
	if err != nil {
		return badRequest("the body is not UTF-8: send that, or name its encoding in Content-Type, as in charset=windows-1252")
	}
	if err := json.Unmarshal(body, value); errors.As(err, new(*json.SyntaxError)) {
		return badRequest("the body is not JSON: %w: send one object", err)
	} else if err != nil {
		return badRequest("%w", err)
	}
	return nil
}

// checkQuery refuses a parameter that it would ignore: a misspelt filter must not let everything through.
func checkQuery(r *http.Request, params []param) error {
	var known []string
	for _, p := range params {
		if p.in == "query" {
			known = append(known, p.name)
		}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badRequest("the query cannot be read: percent-encode its values")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case len(known) == 0:
			return badRequest("unknown parameter %.40q: this route takes none", name)
		case !slices.Contains(known, name):
			return badRequest("unknown parameter %.40q: the parameters are %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// isOn reads a parameter that is true, false, or there with no value.
func isOn(query url.Values, name string) (bool, error) {
	if query.Get(name) == "" {
		return query.Has(name), nil
	}
	on, err := strconv.ParseBool(query.Get(name))
	if err != nil {
		return false, badRequest("%s: got %.20q, want true or false", name, query.Get(name))
	}
	return on, nil
}
