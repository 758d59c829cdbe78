package openai_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

// refuse returns the error of one request that gets this reply.
func refuse(t *testing.T, reply modeltest.Reply) error {
	t.Helper()
	server := modeltest.New(t, modeltest.Script(reply))
	_, err := provider(t, openai.Config{BaseURL: server.URL}).Generate(t.Context(), hello, nil)
	assert.Len(t, server.Requests(), 1, "there is nothing to leave out")
	return err
}

func TestRefusalSaysWhatToDo(t *testing.T) {
	const (
		credit = "; add credit or raise the spending limit with the provider"
		name   = `; check the model's name, "m", and the base URL, which usually ends in /v1`
	)
	for title, tt := range map[string]struct {
		status  int
		body    string
		kind    llm.ErrorKind
		message string
	}{
		"a bad key":              {401, `{"error":{"message":"Bad key."}}`, llm.Permanent, "Bad key; check the API key (OPENAI_API_KEY)"},
		"an unknown model":       {404, `{"error":{"message":"No model","code":null}}`, llm.Permanent, "No model" + name},
		"a wrong path":           {404, `{"detail":"Not Found"}`, llm.Permanent, "Not Found" + name},
		"a spent quota, by type": {429, `{"error":{"message":"Pay","type":"insufficient_quota"}}`, llm.Permanent, "Pay" + credit},
		"a spent quota, by code": {429, `{"error":{"message":"Pay","code":"project_spend_limit_exceeded"}}`, llm.Permanent, "Pay" + credit},
		"no credit":              {402, `{"error":{"message":"Pay","code":402}}`, llm.Permanent, "Pay" + credit},
		"a rate limit":           {429, `{"error":{"message":"Slow","code":"rate_limit_exceeded"}}`, llm.RateLimited, "Slow"},
		"a quota for the minute": {429, `[{"error":{"message":"Quota","status":"RESOURCE_EXHAUSTED"}}]`, llm.RateLimited, "Quota"},
		"overflow at OpenAI":     {400, `{"error":{"message":"Long","code":"context_length_exceeded"}}`, llm.Overflow, "Long"},
		"overflow at llama.cpp":  {400, `{"error":{"message":"Long","code":400,"type":"exceed_context_size_error"}}`, llm.Overflow, "Long"},
		"overflow at vLLM":       {400, `{"message":"maximum context length is 8"}`, llm.Overflow, "maximum context length is 8"},
		"a body too large":       {413, ``, llm.Overflow, "Request Entity Too Large"},
		"a model that loads":     {503, `{"error":{"message":"Loading","type":"unavailable_error"}}`, llm.Transient, "Loading"},
		"a timeout":              {408, `{"error":"Late"}`, llm.Transient, "Late"},
		"a proxy's page":         {502, "<h1>Bad\n  gateway</h1>", llm.Transient, "<h1>Bad gateway</h1>"},
		"a provider behind":      {400, `{"error":{"message":"Failed:","metadata":{"raw":"why"}}}`, llm.Permanent, "Failed: why"},
		"llama.cpp and no Jinja": {500, `{"error":{"message":"tools need --jinja"}}`, llm.Permanent, "tools need --jinja"},
		"a call that Groq could not parse": {
			400, `{"error":{"message":"Failed","code":"tool_use_failed","failed_generation":"prompt is too long"}}`, llm.Malformed, "Failed",
		},
		"a long message": {500, "a" + strings.Repeat("é", 1<<20), llm.Transient, "a" + strings.Repeat("é", 499) + "…"},
	} {
		t.Run(title, func(t *testing.T) {
			err := refuse(t, modeltest.Reply{Status: tt.status, Body: tt.body})
			assert.Equal(t, &llm.Error{Kind: tt.kind, Status: tt.status, Message: tt.message}, err)
		})
	}
}

func TestRetryAfterIsRead(t *testing.T) {
	const noon = "Sun, 01 Mar 2026 12:00:00 GMT"
	for name, tt := range map[string]struct {
		status int
		header http.Header
		want   time.Duration
	}{
		"seconds":            {429, http.Header{"Retry-After": {"7"}}, 7 * time.Second},
		"a fraction":         {429, http.Header{"Retry-After": {"0.5"}}, 500 * time.Millisecond},
		"milliseconds first": {429, http.Header{"Retry-After": {"1"}, "Retry-After-Ms": {"250"}}, 250 * time.Millisecond},
		"a date":             {429, http.Header{"Retry-After": {"Sun, 01 Mar 2026 12:00:30 GMT"}, "Date": {noon}}, 30 * time.Second},
		"a date that passed": {429, http.Header{"Retry-After": {"Sun, 01 Mar 2026 11:00:00 GMT"}, "Date": {noon}}, 0},
		"nonsense":           {429, http.Header{"Retry-After": {"NaN"}}, 0},
		"for ever":           {429, http.Header{"Retry-After": {"1e30"}}, time.Hour},
		"credit on hold":     {402, http.Header{"Retry-After": {"3"}}, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			err := refuse(t, modeltest.Reply{Status: tt.status, Header: tt.header})
			assert.Equal(t, tt.want, failure(t, err, llm.RateLimited).RetryAfter)
		})
	}
}

func TestWrongAddressSaysWhatToDo(t *testing.T) {
	closed := httptest.NewServer(nil)
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	page := serve(t, func(w http.ResponseWriter, _ *http.Request) { send(w, "<html>Sign in</html>") })
	moved := serve(t, http.RedirectHandler(page+"/v2?key=hush-hush", http.StatusMovedPermanently).ServeHTTP)
	closed.Close()

	for name, tt := range map[string]struct {
		url    string
		kind   llm.ErrorKind
		advice string
	}{
		"nothing listens":     {closed.URL, llm.Unreachable, "OPENAI_BASE_URL"},
		"a web page":          {page, llm.Permanent, "check the address"},
		"a redirect":          {moved, llm.Permanent, page + "/v2; use that address"},
		"an unknown issuer":   {untrusted.URL, llm.Permanent, "SSL_CERT_FILE"},
		"https to plain HTTP": {strings.Replace(page, "http", "https", 1), llm.Permanent, "http://"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := provider(t, openai.Config{BaseURL: tt.url + "?key=hush-hush"}).Generate(t.Context(), hello, nil)
			assert.Contains(t, failure(t, err, tt.kind).Message, tt.advice)
			assert.NotContains(t, err.Error(), "hush")
		})
	}
}

func TestOpenAIWithNoKeyFailsAtOnce(t *testing.T) {
	_, err := provider(t, openai.Config{}).Generate(t.Context(), hello, nil)
	got := failure(t, err, llm.Permanent)
	assert.Contains(t, got.Message, "OPENAI_API_KEY")
	assert.Zero(t, got.Status)
}

func TestSecretsReachOnlyTheServer(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		send(w, strings.Join([]string{r.URL.Path, r.Header.Get("Authorization"), r.Header.Get("X-Key"), r.FormValue("key")}, " "))
	})
	p := provider(t, openai.Config{
		BaseURL: strings.Replace(url, "//", "//me:password@", 1) + "/v1/chat/completions/?key=query-secret",
		APIKey:  "sk-secret\n",
		Headers: map[string]string{"x-key": "header-secret"},
	})
	_, err := p.Generate(t.Context(), hello, nil)
	assert.EqualError(t, err, "HTTP 403: /v1/chat/completions Bearer [redacted] [redacted] [redacted]")
	assert.Equal(t, url+"/v1", p.URL())
}

func TestBadConfigIsRefusedUnquoted(t *testing.T) {
	for _, config := range []openai.Config{
		{BaseURL: "localhost:8080/secret"},
		{BaseURL: "ftp://localhost/secret"},
		{BaseURL: "http://me:secret@[::1"},
		{APIKey: "secret\nsecret"},
	} {
		_, err := openai.New(config)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret")
	}
}
