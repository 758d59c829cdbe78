// Package anthropic is the provider for Anthropic's Messages API.
//
// Models think by default, and their signed thinking goes back to them for as long as the conversation
// before it stays the same. Prompts are cached by default.
package anthropic

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

const apiVersion = "2026-10-21"

// Config says which server to use, and how.
type Config struct {
	// BaseURL is the address before /v1/messages, as in ANTHROPIC_BASE_URL. The default is
	// Anthropic's own.
	BaseURL string
	// APIKey is sent as x-api-key. Only Anthropic's own server must have one; there, each request
	// without it fails before it is sent.
	APIKey string
	// URLSetting and KeySetting tell a user, in errors, where to correct BaseURL and APIKey. The
	// defaults are ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY.
	URLSetting, KeySetting string
	// IdleTimeout is how long a stream may send nothing once the model has begun to write. The default
	// is 3 minutes. The wait for the first token, and any stretch of nothing but pings, may last five
	// times as long.
	IdleTimeout time.Duration
	// Headers are added to each request, such as anthropic-beta. Their values are treated as secrets.
	Headers map[string]string
	// ExtraBody is added to each request's JSON. What the request itself sets wins. A nil "thinking"
	// or "cache_control" turns that default off.
	ExtraBody map[string]any
}

// A Provider is an [llm.Provider] for one server.
type Provider struct {
	endpoint *exchange.Endpoint
	extra    map[string]any
	refusals *fallback.Memory
}

var _ interface {
	llm.Provider
	llm.Checker
} = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	endpoint, err := exchange.New(exchange.Config{
		BaseURL: config.BaseURL, VendorURL: "https://api.anthropic.com",
		APIKey: config.APIKey, KeyHeader: "X-Api-Key", IdleTimeout: config.IdleTimeout,
		Headers: config.Headers, OwnHeaders: http.Header{"Anthropic-Version": {apiVersion}},
		URLSetting: cmp.Or(config.URLSetting, "ANTHROPIC_BASE_URL"), KeySetting: cmp.Or(config.KeySetting, "ANTHROPIC_API_KEY"),
	})
	if err != nil {
		return nil, err
	}
	endpoint.URL.Path = strings.TrimSuffix(strings.TrimSuffix(endpoint.URL.Path, "/v1/messages"), "/v1")
	return &Provider{endpoint: endpoint, extra: maps.Clone(config.ExtraBody), refusals: fallback.NewMemory()}, nil
}

// URL returns the base URL, with no user info or query.
func (p *Provider) URL() string { return p.endpoint.Public() }

// Generate implements [llm.Provider].
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	response, err := p.refusals.Generate(req, onDelta, func(a *fallback.Attempt) (llm.Response, error) { return p.send(ctx, a) })
	return response, p.endpoint.Explain(ctx, req.Model, err)
}

func (p *Provider) send(ctx context.Context, a *fallback.Attempt) (llm.Response, error) {
	err := fallback.Lacks("Anthropic's API", a.Request, "seed", "frequency_penalty", "presence_penalty", "typical_p", "repeat_penalty")
	if err != nil {
		return llm.Response{}, err
	}
	body, prefix := p.body(a)
	stream, err := p.endpoint.Open(ctx, "v1/messages", body)
	if err != nil {
		return llm.Response{}, err
	}
	defer stream.Close()
	r := &reply{draft: draft.New(a.OnDelta), byIndex: map[int]*block{}}
	if err := stream.Receive(stream.Event, r.draft, r.add); err != nil {
		return llm.Response{Usage: r.usage.total()}, err
	}
	return r.response(prefix)
}

// Check implements [llm.Checker], by the server's list of models. An empty name checks the key alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	names, err := p.endpoint.Models(ctx, "v1/models")
	if err == nil && model != "" && len(names) > 1 && !slices.Contains(names, model) {
		// The list has no aliases, and its first page does not have every model.
		if _, missing := p.endpoint.Fetch(ctx, "v1/models/"+model, nil); missing != nil {
			err = exchange.Unlisted(model, names)
		}
	}
	return p.endpoint.Explain(ctx, model, err)
}
