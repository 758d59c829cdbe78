package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

// maxDrainBytes is how much of a body that is too large is read, and dropped, before it is refused.
const maxDrainBytes = 128 << 20

// maxLargeBodyBytes is the limit on a chain, a run or a batch.
const maxLargeBodyBytes = 64 << 20

func answer(w http.ResponseWriter, status int, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = patientWriter{w}.Write(append(data, '\n')) // If the client has gone, there is nobody to tell.
	return nil
}

// removed is the answer to a DELETE.
type removed struct {
	// ID is the name or the id that the path has.
	ID      string `json:"id"`
	Removed bool   `json:"removed"`
}

// answerRemoved answers a DELETE, unless that has failed.
func answerRemoved(w http.ResponseWriter, id string, failure error) error {
	if failure != nil {
		return failure
	}
	return answer(w, http.StatusOK, removed{id, true})
}

func checkEncoding(r *http.Request) error {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return refuse(http.StatusUnsupportedMediaType, "the body is encoded as %.20q: send it uncompressed", encoding)
	}
	return nil
}

func readBody(r *http.Request) ([]byte, error) { return readUpTo(r, maxBodyBytes) }

func readUpTo(r *http.Request, limit int) ([]byte, error) {
	if err := checkEncoding(r); err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	if err != nil {
		return nil, badRequest("the body did not arrive whole within %s: send it again", clientTimeout)
	}
	if len(body) > limit {
		drain(r)
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes: send less", limit)
	}
	return body, nil
}

// drain drops the rest of a body. A client that is cut off while it still sends sees a reset, and never the answer.
func drain(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, maxDrainBytes) }

// asUTF8 decodes a body by its byte order mark, or the charset of its Content-Type. One that is UTF-8
// already stays, as clients often name a default that they do not use.
func asUTF8(r *http.Request, body []byte) ([]byte, error) {
	if utf8.Valid(body) && !slices.Contains(body, 0) { // ASCII in UTF-16 is valid, too.
		return body, nil
	}
	_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // A faulty one names no charset.
	return textfile.Encoding(parameters["charset"]).ReadAll(bytes.NewReader(body), utf8.UTFMax*len(body))
}

func readText(r *http.Request, limit int) ([]byte, error) {
	body, err := readUpTo(r, limit)
	if err != nil {
		return nil, err
	}
	text, err := asUTF8(r, body)
	if err != nil {
		return nil, badRequest("the body is not UTF-8: send that, or name its encoding in Content-Type, as in charset=windows-1252")
	}
	return text, nil
}

// readLargeText is for the body of a long route that may hold a batch's rows or a long text.
func readLargeText(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	bePatient(w, r)
	return readText(r, maxLargeBodyBytes)
}

// readJSON leaves value as it is if the body is empty.
func readJSON(r *http.Request, value any) error {
	text, err := readText(r, maxBodyBytes)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return err
	}
	return decodeJSON("the body", text, value)
}

// decodeJSON refuses a key that value does not have. What names the text in errors.
func decodeJSON(what string, text []byte, value any) error {
	if !utf8.Valid(text) {
		return badRequest("%s is not UTF-8: send that", what)
	}
	if !json.Valid(text) {
		return badRequest("%s is not JSON: %w: send one object", what, json.Unmarshal(text, new(any)))
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	wrong, isWrongType := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isWrongType: // Its own text has the names of Go's types.
		return badRequest("%s: got a JSON %s, which is of the wrong type: GET /v1/openapi.json has the types", cmp.Or(wrong.Field, what), wrong.Value)
	case err != nil:
		return badRequest("%s", strings.Replace(err.Error(), "json: unknown field", "unknown key", 1))
	}
	return nil
}

// checkNames refuses a name in the path that nothing can have. The store keeps records of its own under some of those.
func checkNames(r *http.Request, path string) error {
	for _, match := range wildcard.FindAllStringSubmatch(path, -1) {
		if name := r.PathValue(match[1]); match[1] != "path" && !limits.IsName(name) {
			return badRequest("%s: got %.60q, want 1 to %d bytes of plain text", match[1], name, limits.MaxNameBytes)
		}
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
		case !utf8.ValidString(strings.Join(query[name], " ")):
			return badRequest("%s: it is not UTF-8: percent-encode that", name)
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
