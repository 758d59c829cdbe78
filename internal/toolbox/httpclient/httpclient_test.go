package httpclient_test

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/tools/service"
)

var everyMethod = []string{"get", "head", "post", "put", "patch", "delete"}

// A site is a server that notes each request as "METHOD URI".
type site struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func serve(t *testing.T, handle http.HandlerFunc) *site {
	t.Helper()
	s := new(site)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, r.Method+" "+r.RequestURI)
		s.mu.Unlock()
		handle(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

// requests returns those since it was last called.
func (s *site) requests() (seen []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, s.seen = s.seen, nil
	return seen
}

func nothing(http.ResponseWriter, *http.Request) {}

func client(t *testing.T, s service.Service) *httpclient.Client {
	t.Helper()
	c, err := httpclient.New(s)
	require.NoError(t, err)
	return c
}

func get(path string) httpclient.Request {
	return httpclient.Request{Method: http.MethodGet, Path: path}
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	const base = "http://127.0.0.1/api"
	for want, s := range map[string]service.Service{
		"not an http or https URL": {BaseURL: "ftp://user:hunter22@127.0.0.1"},
		"write one such as":        {BaseURL: "http://user:hunter22@127.0.0.1:port"},
		"fragment":                 {BaseURL: base + "?key=hunter22#x"},
		"not plain":                {BaseURL: base + "/../x"},
		`"TRACE" is not a method`:  {BaseURL: base, Methods: []string{"TRACE"}},
		`header "X-Key"`:           {BaseURL: base, Headers: map[string]string{"X-Key": "hunter22\n"}},
		"compressed":               {BaseURL: base, Headers: map[string]string{"accept-encoding": "br"}},
		"negative":                 {BaseURL: base, Timeout: -1},
	} {
		err := httpclient.Validate(s)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter22")
	}
}

func TestPathsLandUnderTheBase(t *testing.T) {
	web := serve(t, nothing)
	c := client(t, service.Service{BaseURL: web.URL + "/api/?key=s3cret&v=2"})
	for given, want := range map[string]string{
		"":                       "/api/?key=s3cret&v=2",
		"/items/7":               "/api/items/7?key=s3cret&v=2",
		"items/7/":               "/api/items/7/?key=s3cret&v=2",
		"-other":                 "/api/-other?key=s3cret&v=2",
		"@host":                  "/api/@host?key=s3cret&v=2",
		"items:search":           "/api/items:search?key=s3cret&v=2",
		".well-known/a..b":       "/api/.well-known/a..b?key=s3cret&v=2",
		"projects/a%2Fb/é 100%":  "/api/projects/a%2Fb/%C3%A9%20100%25?key=s3cret&v=2",
		"x?q=a b&all&r=1;key=me": "/api/x?key=s3cret&v=2&q=a+b&all&r=1%3Bkey%3Dme",
		web.URL + "/api/x?key=[hidden]&v=2&page=3": "/api/x?key=s3cret&v=2&page=3",
	} {
		_, err := c.Do(t.Context(), get(given))
		require.NoError(t, err, given)
		assert.Equal(t, []string{"GET " + want}, web.requests())
	}
}

func TestWhatWouldLeaveTheBaseIsNotSent(t *testing.T) {
	web, other := serve(t, nothing), serve(t, nothing)
	host := strings.TrimPrefix(web.URL, "http://")
	c := client(t, service.Service{BaseURL: web.URL + "/api?api_key=s3cret"})
	for _, given := range []string{
		"..", "../x", "/a/../../x", "./x", "%2e%2E/x", ".%2e", "..%2fx", "%252e%252e%252fx", "%%32%65%%32%65/x", "%25252525252e",
		`..\x`, "..%5cx", "..;/x", "..;a=b/x", "..%20/x", "..%00/x", "%c0%ae%c0%ae/x", "%u002e%u002e/x", "．．/x", "..%3f", "a\r\nb",
		"x#y", "/" + strings.TrimPrefix(other.URL, "http:/"), "%2fx", other.URL + "/api/x", "https://" + host + "/api/x",
		web.URL, web.URL + "/api-other", web.URL + "/api%2f..", web.URL + "/api/../x", "http://me@" + host + "/api/x",
		"x?api_key=mine", "x?api_key=s3cret", "x?API.KEY=mine", "x?api%5Fkey[ne]=", "x?_method=DELETE", strings.Repeat("x", 17<<10),
	} {
		assert.ErrorContains(t, c.Check(get(given)), "is refused", given)
		_, err := c.Do(t.Context(), get(given))
		assert.ErrorContains(t, err, "is refused", given)
	}
	for want, request := range map[string]httpclient.Request{
		"fix the parameter":    {Method: http.MethodGet, Params: url.Values{"api_key": {"mine"}}},
		"not allowed: use GET": {Method: http.MethodPost},
		"has no body":          {Method: http.MethodGet, Text: new("x")},
	} {
		_, err := c.Do(t.Context(), request)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, web.requests())
	assert.Empty(t, other.requests())
}

func TestABodyCannotChangeTheMethod(t *testing.T) {
	web := serve(t, nothing)
	c := client(t, service.Service{BaseURL: web.URL, Methods: []string{"post"}})
	for _, request := range []httpclient.Request{
		{Method: http.MethodPost, JSON: []byte(`{"a": 1, "\u005fmethod": "DELETE"}`)},
		{Method: http.MethodPost, Text: new(`{"_method": "DELETE"}`)},
		{Method: http.MethodPost, Text: new("a=1&%5Fmethod=DELETE")},
	} {
		_, err := c.Do(t.Context(), request)
		assert.ErrorContains(t, err, "could change the request's method")
	}
	assert.Empty(t, web.requests())
	assert.NoError(t, c.Check(httpclient.Request{Method: http.MethodPost, JSON: []byte(`{"payment_method": "card", "note": "_method=x"}`)}))
}

// However often a server decodes what it gets, and whatever it takes for a slash, it stays in /api.
func TestNoPathOrRedirectLeavesTheBase(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/redirect" {
			w.Header().Set("Location", r.URL.Query().Get("to"))
			w.WriteHeader(http.StatusFound)
		}
	})
	other := serve(t, nothing)
	c := client(t, service.Service{BaseURL: web.URL + "/api?key=s3cret"})
	starts := rapid.SampledFrom([]string{"", "", "/", "/api/", "/api", web.URL + "/api", other.URL + "/api/", other.URL[len("http:"):] + "/"})
	pieces := rapid.SampledFrom([]string{"a", "a/", "-other", ".", "..", "/", "/", `\`, ";", "%", "2e", "%25", "?", "#", "&", "key=", "@", " "})
	encoded := rapid.Custom(func(t *rapid.T) string {
		piece := pieces.Draw(t, "piece")
		for range rapid.IntRange(0, 2).Draw(t, "layers") {
			piece = strings.ReplaceAll(url.QueryEscape(piece), ".", "%2e")
		}
		return piece
	})
	sent := 0
	seeded.Check(t, func(r *rapid.T) {
		for range 10 {
			target := starts.Draw(r, "start") + strings.Join(rapid.SliceOfN(encoded, 0, 6).Draw(r, "pieces"), "")
			if _, err := c.Do(t.Context(), get(target)); err == nil {
				sent++
			}
			_, err := c.Do(t.Context(), get("redirect?to="+url.QueryEscape(target)))
			require.NoError(r, err)
		}
		require.Empty(r, other.requests())
		for _, request := range web.requests() {
			got, query, _ := strings.Cut(strings.TrimPrefix(request, "GET "), "?")
			values, err := url.ParseQuery(query)
			require.NoError(r, err)
			require.Equal(r, []string{"s3cret"}, values["key"])
			for range 4 {
				loose := path.Clean(strings.NewReplacer(`\`, "/", ";", "/", " ", "").Replace(got))
				require.True(r, strings.HasPrefix(loose+"/", "/api/"), "%s reaches %s", request, loose)
				plain, _ := url.PathUnescape(got)
				got = cmp.Or(plain, got)
			}
		}
	})
	assert.Greater(t, sent, 200, "the cases must not all be refused")
}

func TestOnlyAReadFollowsARedirectAndOnlyWithinTheBase(t *testing.T) {
	other := serve(t, nothing)
	web := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(path.Base(r.URL.Path)); err == nil {
			w.Header().Set("Location", cmp.Or(r.URL.Query().Get("to"), r.URL.Path))
			w.WriteHeader(status)
		}
	})
	c := client(t, service.Service{BaseURL: web.URL + "/api?key=s3cret", Methods: everyMethod})
	for _, test := range []struct {
		method, path, to string
		status, requests int
		ok               bool
	}{
		{"GET", "302", "new?key=other", 200, 2, true},
		{"HEAD", "303", web.URL + "/api/new", 200, 2, true},
		{"GET", "301", "/api-other", 301, 1, false},
		{"GET", "302", "../x", 302, 1, false},
		{"GET", "307", other.URL + "/api/x", 307, 1, false},
		{"GET", "308", "", 308, 6, false},
		{"POST", "302", "new", 302, 1, false},
		{"POST", "303", "new", 303, 1, true},
		{"POST", "307", "new", 307, 1, false},
		{"DELETE", "308", "new", 308, 1, false},
	} {
		response, err := c.Do(t.Context(), httpclient.Request{Method: test.method, Path: test.path, Params: url.Values{"to": {test.to}}})
		require.NoError(t, err, test)
		assert.Equal(t, test.status, response.Status, test)
		assert.Equal(t, test.ok, response.OK, test)
		requests := web.requests()
		assert.Len(t, requests, test.requests, test)
		if test.status == http.StatusOK {
			assert.Equal(t, test.method+" /api/new?key=s3cret", requests[1])
		} else if test.to == "new" {
			assert.Equal(t, web.URL+"/api/new", response.Headers["location"])
		}
	}
	assert.Empty(t, other.requests())
}

func TestAnyAnswerIsAValue(t *testing.T) {
	for _, test := range []struct {
		status           int
		kind, body, want string
	}{
		{200, "application/json", `{"b": 12345678901234567890, "a": 1}`, `"ok":true,"headers":{},"json":{"b":12345678901234567890,"a":1}`},
		{404, "application/problem+json", `"gone"`, `"ok":false,"headers":{},"json":"gone"`},
		{200, "text/plain", "\uFEFF[1]\n", `"ok":true,"headers":{},"json":[1]`},
		{200, "text/plain", "42", `"ok":true,"headers":{},"json":null,"text":"42"`},
		{500, "application/json", "{oops", `"ok":false,"headers":{},"json":null,"text":"{oops"`},
		{200, "text/plain; charset=latin1", "caf\xe9", `"ok":true,"headers":{},"json":null,"text":"café"`},
		{204, "application/json", "", `"ok":true,"headers":{},"json":null,"text":""`},
	} {
		web := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", test.kind)
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		})
		response, err := client(t, service.Service{BaseURL: web.URL}).Do(t.Context(), get("x"))
		require.NoError(t, err)
		assert.Equal(t, test.kind, response.Headers["content-type"])
		clear(response.Headers)
		value, err := json.Marshal(response)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf(`{"status":%d,%s}`, test.status, test.want), string(value))
	}
}

func TestKeysGoOutAndNeverComeBack(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, []string{"ann", "pass-s3cret", "header-s3cret", "application/json", `{"a":1}`},
			[]string{user, password, r.Header.Get("X-Key"), r.Header.Get("Content-Type"), string(body)})
		echo := strings.Join([]string{r.Header.Get("Authorization"), r.Header.Get("X-Key"), password, r.URL.RawQuery}, " ")
		w.Header().Set("Set-Cookie", "session=new-s3cret")
		w.Header().Set("Link", echo)
		switch r.URL.Path {
		case "/json":
			assert.NoError(t, json.NewEncoder(w).Encode(map[string]string{echo: echo}))
		case "/text":
			_, _ = io.WriteString(w, echo)
		default:
			connection, _, _ := http.NewResponseController(w).Hijack()
			defer connection.Close()
			_, _ = io.WriteString(connection, "header-s3cret\r\n\r\n")
		}
	})
	c := client(t, service.Service{
		BaseURL: strings.Replace(web.URL, "//", "//ann:pass-s3cret@", 1) + "?key=query%26s3cret",
		Methods: everyMethod, Headers: map[string]string{"X-Key": "header-s3cret"},
	})
	for _, path := range []string{"json", "text", "garbage"} {
		response, err := c.Do(t.Context(), httpclient.Request{Method: http.MethodPut, Path: path, JSON: []byte(`{"a":1}`)})
		value, _ := json.Marshal(response)
		all := fmt.Sprint(string(value), err)
		assert.Contains(t, all, "[hidden]", path)
		assert.NotContains(t, all, "s3cret", path)
		assert.NotContains(t, all, "YW5u", "the start of the basic credentials")
	}
}

func TestEffectIsSentOnceEvenIfItsConnectionFails(t *testing.T) {
	web := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
	})
	// With this header, net/http thinks any request safe to send again.
	c := client(t, service.Service{BaseURL: web.URL, Methods: everyMethod, Headers: map[string]string{"Idempotency-Key": "1"}})
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
		for _, warm := range []string{"GET", method} {
			_, err := c.Do(t.Context(), httpclient.Request{Method: warm, Path: "warm"})
			require.NoError(t, err)
		}
		_, err := c.Do(t.Context(), httpclient.Request{Method: method, Path: "drop"})
		assert.ErrorIs(t, err, httpclient.ErrUnknown)
		assert.Equal(t, []string{"GET /warm", method + " /warm", method + " /drop"}, web.requests())
	}
}

func TestFailureSaysWhetherTheRequestMayHaveArrived(t *testing.T) {
	post := httpclient.Request{Method: http.MethodPost}
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	_, err := client(t, service.Service{BaseURL: silent.URL, Methods: everyMethod, Timeout: time.Second}).Do(t.Context(), post)
	assert.ErrorIs(t, err, httpclient.ErrUnknown)
	assert.ErrorContains(t, err, "time limit of 1s")

	// No request is written before the TLS handshake, which this server cannot make.
	_, err = client(t, service.Service{BaseURL: strings.Replace(silent.URL, "http", "https", 1), Methods: everyMethod}).Do(t.Context(), post)
	assert.ErrorContains(t, err, "was not sent")
	assert.NotErrorIs(t, err, httpclient.ErrUnknown)
}

func TestBodyOverTheLimitIsRefusedEvenIfItCameCompressed(t *testing.T) {
	web := serve(t, func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(path.Base(r.URL.Path))
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		_, _ = io.WriteString(zipped, strings.Repeat("x", size))
	})
	c := client(t, service.Service{BaseURL: web.URL, Methods: everyMethod})
	response, err := c.Do(t.Context(), get("1048576"))
	require.NoError(t, err)
	assert.Len(t, *response.Text, 1<<20)
	for method, advice := range map[string]string{"GET": "ask for less", "POST": "the request ran"} {
		_, err = c.Do(t.Context(), httpclient.Request{Method: method, Path: "1048577"})
		assert.ErrorContains(t, err, "answered 200 with a body over the limit of 1 MiB: "+advice)
		assert.NotErrorIs(t, err, httpclient.ErrUnknown)
	}
}
