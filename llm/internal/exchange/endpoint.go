// Package exchange is what the providers for HTTP servers share. It sends a request, reads the stream
// that answers it, and turns every way that this can go wrong into an [llm.Error] that holds no secret.
// It knows nothing of what a request or a stream says.
package exchange

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/llm"
)

const defaultIdle = 3 * time.Minute

// Config describes a model server.
type Config struct {
	// BaseURL is the user's. Without one, VendorURL is used, whose host is never asked without a key.
	BaseURL, VendorURL string
	// APIKey is sent in KeyHeader, or without one as a bearer token.
	APIKey, KeyHeader string
	// Headers are the user's. They win over any other, and their values are treated as secrets.
	Headers map[string]string
	// OwnHeaders are the provider's, for each request. PostHeaders are only for those with a body.
	OwnHeaders, PostHeaders http.Header
	// IdleTimeout is how long a reply may be silent once the model has begun to write. The default is 3 minutes.
	IdleTimeout time.Duration

	// URLSetting and KeySetting tell a user, in errors, where to correct BaseURL and APIKey.
	URLSetting, KeySetting string
	// URLHint is added to the advice to check the address, and KeyHint to the advice to set a key.
	URLHint, KeyHint string
	// Advise, if set, says what a user can do about a failed request for a model. Where it returns "",
	// the advice that suits any server is given.
	Advise func(failure *llm.Error, model string) string
}

// An Endpoint is a model server. It is safe for concurrent use.
type Endpoint struct {
	// URL is what paths are joined to. A provider may change it before the first request.
	URL *url.URL

	config   Config
	header   http.Header
	secrets  []string
	lacksKey bool
	hangsUp  atomic.Bool // The server closes each connection after one reply.
}

// New checks a config. Its errors quote no setting, as each may be a secret.
func New(config Config) (*Endpoint, error) {
	base, err := url.Parse(cmp.Or(strings.TrimSpace(config.BaseURL), config.VendorURL))
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		return nil, errors.New("the base URL is not an HTTP address; start it with http:// or https://")
	}
	base.Path = strings.TrimRight(base.Path, "/")
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultIdle)
	if config.Advise == nil {
		config.Advise = func(*llm.Error, string) string { return "" }
	}

	key := strings.TrimSpace(config.APIKey)
	e := &Endpoint{URL: base, config: config, header: http.Header{}, secrets: []string{key}}
	maps.Copy(e.header, config.OwnHeaders)
	if key != "" && config.KeyHeader != "" {
		e.header.Set(config.KeyHeader, key)
	} else if key != "" {
		e.header.Set("Authorization", "Bearer "+key)
	}
	for name, value := range config.Headers {
		if value != "" || e.header.Get(name) == "" { // An unset variable must not take the key away.
			e.header.Set(name, value)
		}
		e.secrets = append(e.secrets, value, strings.TrimPrefix(value, "Bearer "))
	}
	if strings.ContainsAny(strings.Join(e.secrets, ""), "\r\n\x00") {
		return nil, errors.New("the API key or a header has a line break in it; put it on one line")
	}
	if vendor, err := url.Parse(config.VendorURL); err == nil && vendor.Hostname() == base.Hostname() {
		e.lacksKey = e.header.Get(config.KeyHeader) == "" && e.header.Get("Authorization") == ""
	}
	return e, nil
}

// Public returns the URL with no user info or query.
func (e *Endpoint) Public() string { return public(e.URL) }

func public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Fetch is [Endpoint.Open] for an answer that is one document, which it returns.
func (e *Endpoint) Fetch(ctx context.Context, path string, body any) ([]byte, error) {
	s, err := e.Open(ctx, path, body)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return io.ReadAll(io.LimitReader(s.lines, maxLine))
}

// Models fetches a list of models in the form that OpenAI and Anthropic share, and returns their names.
// A list that cannot be read is empty.
func (e *Endpoint) Models(ctx context.Context, path string) (names []string, _ error) {
	document, err := e.Fetch(ctx, path, nil)
	var list struct{ Data []struct{ ID string } }
	_ = json.Unmarshal(document, &list)
	for _, model := range list.Data {
		names = append(names, model.ID)
	}
	return names, err
}

// Unlisted is the error for a model that is not among a server's names.
func Unlisted(model string, names []string) error {
	return &llm.Error{Kind: llm.Permanent, Message: fmt.Sprintf("the server does not list %q; pick one that it has, such as %q", model, names[0])}
}

// request keeps the URL's user info and query.
func (e *Endpoint) request(ctx context.Context, path string, body any) (*http.Request, error) {
	if e.lacksKey {
		return nil, &llm.Error{Kind: llm.Permanent, Message: "there is no API key; set " + e.config.KeySetting + e.config.KeyHint}
	}
	method, header := http.MethodGet, http.Header{"Content-Type": {"application/json"}}
	var data []byte
	var err error
	if body != nil {
		method = http.MethodPost
		maps.Copy(header, e.config.PostHeaders)
		data, err = json.Marshal(body)
	}
	if err != nil {
		return nil, &llm.Error{Kind: llm.Permanent, Message: "encode the request: " + err.Error()}
	}
	req, err := http.NewRequestWithContext(ctx, method, e.URL.JoinPath(path).String(), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	maps.Copy(header, e.header)
	req.Header = header
	return req, nil
}

// The clients are shared, so that connections outlive calls and providers.
var (
	pooled  = newClient(true)
	oneShot = newClient(false)
)

func newClient(reuse bool) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			ForceAttemptHTTP2:   true,
			TLSHandshakeTimeout: 30 * time.Second,
			DisableKeepAlives:   !reuse,
			IdleConnTimeout:     90 * time.Second,
			// The default of 2 would make most concurrent agents dial at every step.
			MaxIdleConnsPerHost: 128,
			// Without pings, retries would keep landing on a dead connection.
			HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute},
		},
		// A redirect would turn the POST into a GET, or carry the prompt elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// do sends a request, on an open connection if the server can be trusted with
// one. llama.cpp promises to keep it and then hangs up just after each stream,
// so a request that came quickly would be lost.
func (e *Endpoint) do(req *http.Request) (*http.Response, error) {
	if e.hangsUp.Load() {
		return oneShot.Do(req)
	}
	resp, err := pooled.Do(req)
	if err == nil && resp.Header.Get("Server") == "llama.cpp" {
		e.hangsUp.Store(true)
	}
	return resp, err
}
