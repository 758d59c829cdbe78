// Package openai is the provider for OpenAI and Azure, through the Responses API, and for any other
// server that speaks Chat Completions: llama.cpp, vLLM, OpenRouter, DeepSeek, Gemini and many more.
package openai

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

const (
	defaultBaseURL = "https://api.openai.com/v1"
	defaultIdle    = 3 * time.Minute
)

// An API is one of the two that OpenAI has.
type API string

// The APIs.
const (
	Responses API = "responses"
	Chat      API = "chat"
)

// Config says which server to use, and how.
type Config struct {
	// BaseURL is the address before /responses or /chat/completions, as in OPENAI_BASE_URL. The
	// default is OpenAI's own. A query is sent with each request.
	BaseURL string
	// API is the one that every request goes to. By default that is [Responses] on OpenAI's and Azure's
	// hosts and [Chat] on any other, and a request that only the other API can serve goes there.
	API API
	// APIKey is sent as a bearer token. Only OpenAI's own server must have one;
	// there, each request without it fails before it is sent.
	APIKey string
	// URLSetting and KeySetting tell a user, in errors, where to correct BaseURL and APIKey. The
	// defaults are OPENAI_BASE_URL and OPENAI_API_KEY.
	URLSetting, KeySetting string
	// IdleTimeout is how long a stream may send nothing once the model has begun
	// to write. The default is 3 minutes. The wait for the first token, and any
	// stretch of nothing but keep-alives, may last five times as long.
	IdleTimeout time.Duration
	// Headers are added to each request. Their values are treated as secrets.
	Headers map[string]string
	// ExtraBody is added to each request's JSON, for a server's own fields. What
	// the request itself sets wins. A nil "stream_options" or "response_format"
	// leaves that field out, for servers that refuse it.
	ExtraBody map[string]any
}

// A Provider is an [llm.Provider] for one server.
type Provider struct {
	endpoint *exchange.Endpoint
	dialect  dialect
	api      API // empty if each request may pick
	extra    map[string]any
	refusals *fallback.Memory

	urlSetting, keySetting string
}

var _ interface {
	llm.Provider
	llm.Checker
} = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	if config.API != "" && config.API != Responses && config.API != Chat {
		return nil, fmt.Errorf("%.40q is not an API: use responses or chat", config.API)
	}
	key := strings.TrimSpace(config.APIKey)
	endpoint, err := exchange.NewEndpoint(cmp.Or(strings.TrimSpace(config.BaseURL), defaultBaseURL), key, config.Headers)
	if err != nil {
		return nil, err
	}
	if key != "" && endpoint.Header.Get("Authorization") == "" {
		endpoint.Header.Set("Authorization", "Bearer "+key)
	}

	p := &Provider{
		endpoint: endpoint, dialect: dialectOf(strings.ToLower(endpoint.URL.Hostname())), api: config.API,
		extra: maps.Clone(config.ExtraBody), refusals: fallback.NewMemory(),
		urlSetting: cmp.Or(config.URLSetting, "OPENAI_BASE_URL"), keySetting: cmp.Or(config.KeySetting, "OPENAI_API_KEY"),
	}
	endpoint.Idle, endpoint.Mend = cmp.Or(config.IdleTimeout, defaultIdle), p.mend
	base := endpoint.URL
	base.Path = strings.TrimSuffix(base.Path, "/chat/completions")
	if path, ok := strings.CutSuffix(base.Path, "/responses"); ok {
		base.Path, p.api = path, cmp.Or(p.api, Responses)
	}
	if strings.Contains(base.Path, "/deployments/") { // Azure's older addresses have only this API.
		p.api = cmp.Or(p.api, Chat)
	}
	return p, nil
}

// URL returns the base URL, with no user info or query.
func (p *Provider) URL() string { return p.endpoint.Public() }

// Generate implements [llm.Provider].
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	response, err := p.refusals.Generate(fitDefaults(req), onDelta, func(a *fallback.Attempt) (llm.Response, error) {
		return p.send(ctx, a)
	})
	if err != nil {
		return response, p.endpoint.Explain(ctx, req.Model, err)
	}
	return response, nil
}

func (p *Provider) send(ctx context.Context, a *fallback.Attempt) (llm.Response, error) {
	if err := p.checkKey(); err != nil {
		return llm.Response{}, err
	}
	api, encode := p.pickAPI(a), p.encodeChat
	if api == Responses {
		if err := fallback.Lacks("the Responses API", a.Request, chatOnly...); err != nil {
			return llm.Response{}, err
		}
		encode = p.encodeResponses
	}
	body, err := encode(a)
	if err != nil {
		return llm.Response{}, &llm.Error{Kind: llm.Permanent, Message: "encode the request: " + err.Error()}
	}

	t := &transport{endpoint: p.endpoint, body: body}
	next, err := t.open(ctx, api)
	if err != nil {
		return llm.Response{}, err
	}
	defer t.call.Close()
	if api == Responses {
		return receiveResponse(next, t.call, a.OnDelta)
	}
	return receiveChat(ctx, next, t, a)
}

// A gateway in front of OpenAI passes on its refusal of tools on Chat Completions.
var chatCompletions = fallback.Feature{Name: "Chat Completions", Sign: regexp.MustCompile(`(?i)v1/responses|responses API`)}

func (p *Provider) pickAPI(a *fallback.Attempt) API {
	switch {
	case p.api != "":
		return p.api
	case p.dialect == official && fallback.Lacks("", a.Request, chatOnly...) == nil:
		return Responses
	case a.Use(chatCompletions):
		return Chat
	default:
		return Responses
	}
}

func (p *Provider) checkKey() error {
	if p.endpoint.URL.Hostname() == openAIHost && p.endpoint.Header.Get("Authorization") == "" {
		return &llm.Error{Kind: llm.Permanent,
			Message: fmt.Sprintf("there is no API key; set %s, or %s for a server that needs none", p.keySetting, p.urlSetting)}
	}
	return nil
}

func (p *Provider) mend(failure *llm.Error, model string) string {
	switch {
	case failure.Kind == llm.Unreachable:
		return "start the server, or correct its address (" + p.urlSetting + ")"
	case failure.Kind != llm.Permanent:
		return ""
	case failure.Status == http.StatusUnauthorized:
		return "check the API key (" + p.keySetting + ")"
	case failure.Status != 0 && chatCompletions.Sign.MatchString(failure.Message):
		return "set the provider's api to responses"
	case failure.Status == http.StatusNotFound && model == "":
		return "check " + p.urlSetting + ", which usually ends in /v1"
	case failure.Status == http.StatusNotFound:
		return `check the model's name, "` + model + `", and the base URL, which usually ends in /v1`
	default:
		return ""
	}
}
