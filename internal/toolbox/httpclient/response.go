package httpclient

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

const (
	// maxBodyBytes counts a body after it is decompressed.
	maxBodyBytes   = 1 << 20
	maxHeaderBytes = 64 << 10
)

// shownHeaders are those of an answer that a caller sees. Any other may hold a credential.
var shownHeaders = []string{
	"content-type", "content-length", "date", "etag", "last-modified", "link", "location", "retry-after",
	"x-next-page", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "x-request-id", "x-total-count",
}

// Response is a service's answer, with its secrets hidden.
type Response struct {
	Status int `json:"status"`
	// OK means a status of 2xx, or the 303 that says where the outcome of an effect can be seen.
	OK bool `json:"ok"`
	// Headers are a safe few, by their names in lower case. Cookies are never among them.
	Headers map[string]string `json:"headers"`
	// JSON is the body if that is JSON. If not, Text is.
	JSON json.RawMessage `json:"json"`
	Text *string         `json:"text,omitempty"`
}

type tooLargeError struct {
	method string
	status int
}

func (e tooLargeError) Error() string {
	advice := "ask for less"
	if !Repeatable(e.method) {
		advice = "the request ran, so do not repeat it"
	}
	return fmt.Sprintf("the service answered %d with a body over the limit of %d MiB: %s", e.status, maxBodyBytes>>20, advice)
}

func (c *Client) read(answer *http.Response) (Response, error) {
	method, status := answer.Request.Method, answer.StatusCode
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxBodyBytes+1))
	if err != nil {
		return Response{}, fmt.Errorf("the service answered %d, and then: %w", status, err)
	}
	if len(body) > maxBodyBytes {
		return Response{}, tooLargeError{method, status}
	}
	response := Response{
		Status:  status,
		OK:      status/100 == 2 || status == http.StatusSeeOther && !Repeatable(method),
		Headers: c.headers(answer),
	}
	kind, parameters, _ := mime.ParseMediaType(answer.Header.Get("Content-Type")) // Many services say none.
	body = decode(body, parameters["charset"])
	// Services mislabel JSON, but a plain text such as 42 is not meant as any.
	if value := bytes.TrimSpace(body); json.Valid(value) && (strings.HasSuffix(kind, "json") || value[0] == '{' || value[0] == '[') {
		response.JSON = c.redactor.JSON(value)
	} else {
		response.Text = new(c.redactor.Text(string(body)))
	}
	return response, nil
}

func (c *Client) headers(answer *http.Response) map[string]string {
	// A caller's paths start at the base URL, so it could not use a relative location.
	if location, err := answer.Location(); err == nil {
		answer.Header.Set("Location", location.String())
	}
	shown := map[string]string{}
	for _, name := range shownHeaders {
		if values := answer.Header.Values(name); len(values) > 0 {
			shown[name] = c.redactor.Text(strings.Join(values, ", "))
		}
	}
	return shown
}

// decode turns a body into UTF-8 with no byte order mark, if its charset is known.
func decode(body []byte, charset string) []byte {
	if encoding, err := htmlindex.Get(charset); err == nil {
		if decoded, err := encoding.NewDecoder().Bytes(body); err == nil {
			body = decoded
		}
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF"))
}
