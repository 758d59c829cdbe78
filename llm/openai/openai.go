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
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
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
	api      API // It is empty if each request may pick.
	extra    map[string]any
	refusals *fallback.Memory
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
	urlSetting := cmp.Or(config.URLSetting, "OPENAI_BASE_URL")
	endpoint, err := exchange.New(exchange.Config{
		BaseURL: config.BaseURL, VendorURL: "https://" + openAIHost + "/v1",
		APIKey: config.APIKey, Headers: config.Headers, IdleTimeout: config.IdleTimeout,
		PostHeaders: http.Header{"Accept": {"text/event-stream"}, "Cache-Control": {"no-cache"}},
		URLSetting:  urlSetting, URLHint: ", which usually ends in /v1",
		KeySetting: cmp.Or(config.KeySetting, "OPENAI_API_KEY"), KeyHint: ", or " + urlSetting + " for a server that needs none",
		Advise: advise,
	})
	if err != nil {
		return nil, err
	}

	p := &Provider{
		endpoint: endpoint, dialect: dialectOf(strings.ToLower(endpoint.URL.Hostname())), api: config.API,
		extra: maps.Clone(config.ExtraBody), refusals: fallback.NewMemory(),
	}
	base := endpoint.URL
	base.Path = strings.TrimSuffix(base.Path, "/chat/completions")
	if path, ok := strings.CutSuffix(base.Path, "/responses"); ok {
		base.Path = path
		p.api = cmp.Or(p.api, Responses)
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
		if p.pickAPI(a) == Responses {
			return p.sendResponses(ctx, a)
		}
		return p.sendChat(ctx, a)
	})
	return response, p.endpoint.Explain(ctx, req.Model, err)
}

// A gateway in front of OpenAI passes on its refusal of tools on Chat Completions.
var chatCompletions = fallback.Feature{Name: "Chat Completions", Pattern: regexp.MustCompile(`(?i)v1/responses|responses API`)}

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

func advise(failure *llm.Error, _ string) string {
	refused := failure.Kind == llm.Permanent && failure.Status != 0 && failure.Status != http.StatusUnauthorized
	if refused && chatCompletions.Pattern.MatchString(failure.Message) {
		return "set the provider's api to responses"
	}
	return ""
}

// Check implements [llm.Checker], by the server's list of models. An empty name checks the key alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	names, err := p.endpoint.Models(ctx, "models")
	// Azure lists no deployments, and a server with one model, such as llama.cpp, answers to any name.
	if err == nil && model != "" && len(names) > 1 && !isAzure(p.endpoint.URL.Hostname()) {
		// Some servers list a model under a folder, as in models/NAME.
		if !slices.ContainsFunc(names, func(name string) bool { return name == model || strings.HasSuffix(name, "/"+model) }) {
			err = exchange.Unlisted(model, names)
		}
	}
	return p.endpoint.Explain(ctx, model, err)
}
