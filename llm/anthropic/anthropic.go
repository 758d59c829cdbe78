// Package anthropic is the provider for Anthropic's Messages API.
//
// Models think by default, and their signed thinking goes back to them for as long as the conversation
// before it stays the same. Prompts are cached by default.
package anthropic

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

const (
	anthropicHost = "api.anthropic.com"
	apiVersion    = "2026-10-21"
	defaultIdle   = 3 * time.Minute
)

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

	urlSetting, keySetting string
}

var _ interface {
	llm.Provider
	llm.Checker
} = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	key := strings.TrimSpace(config.APIKey)
	endpoint, err := exchange.NewEndpoint(cmp.Or(strings.TrimSpace(config.BaseURL), "https://"+anthropicHost), key, config.Headers)
	if err != nil {
		return nil, err
	}
	endpoint.URL.Path = strings.TrimSuffix(strings.TrimSuffix(endpoint.URL.Path, "/v1/messages"), "/v1")
	for name, value := range map[string]string{"X-Api-Key": key, "Anthropic-Version": apiVersion} {
		if value != "" && endpoint.Header.Get(name) == "" {
			endpoint.Header.Set(name, value)
		}
	}
	p := &Provider{
		endpoint: endpoint, extra: maps.Clone(config.ExtraBody), refusals: fallback.NewMemory(),
		urlSetting: cmp.Or(config.URLSetting, "ANTHROPIC_BASE_URL"), keySetting: cmp.Or(config.KeySetting, "ANTHROPIC_API_KEY"),
	}
	endpoint.Idle, endpoint.Mend = cmp.Or(config.IdleTimeout, defaultIdle), p.mend
	return p, nil
}

// URL returns the base URL, with no user info or query.
func (p *Provider) URL() string { return p.endpoint.Public() }

// Generate implements [llm.Provider].
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	response, err := p.refusals.Generate(req, onDelta, func(a *fallback.Attempt) (llm.Response, error) { return p.send(ctx, a) })
	if err != nil {
		return response, p.endpoint.Explain(ctx, req.Model, err)
	}
	return response, nil
}

func (p *Provider) send(ctx context.Context, a *fallback.Attempt) (llm.Response, error) {
	lacking := fallback.Lacks("Anthropic's API", a.Request, "seed", "frequency_penalty", "presence_penalty", "typical_p", "repeat_penalty")
	if err := cmp.Or(p.checkKey(), lacking); err != nil {
		return llm.Response{}, err
	}
	body, prefix, err := p.encode(a)
	if err != nil {
		return llm.Response{}, &llm.Error{Kind: llm.Permanent, Message: "encode the request: " + err.Error()}
	}
	req, err := p.endpoint.Request(ctx, "v1/messages", body)
	if err != nil {
		return llm.Response{}, err
	}
	call, err := p.endpoint.Open(req)
	if err != nil {
		return llm.Response{}, err
	}
	defer call.Close()
	return receive(call, prefix, a.OnDelta)
}

// Check implements [llm.Checker], by the server's list of models. An empty name checks the key alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	if err := p.check(ctx, model); err != nil {
		return p.endpoint.Explain(ctx, model, err)
	}
	return nil
}

func (p *Provider) check(ctx context.Context, model string) error {
	if err := p.checkKey(); err != nil {
		return err
	}
	body, err := p.endpoint.Get(ctx, "v1/models")
	if err != nil || model == "" {
		return err
	}
	type entry struct{ ID string }
	var list struct{ Data []entry }
	_ = json.Unmarshal(body, &list) // A list that cannot be read rules no model out.
	if len(list.Data) < 2 || slices.Contains(list.Data, entry{model}) {
		return nil
	}
	// The list has no aliases, and its first page not every model.
	if _, err := p.endpoint.Get(ctx, "v1/models/"+model); err != nil {
		return &llm.Error{Kind: llm.Permanent, Message: fmt.Sprintf(
			"the server does not list %q; pick one that it has, such as %q", model, list.Data[0].ID)}
	}
	return nil
}

func (p *Provider) checkKey() error {
	header := p.endpoint.Header
	if p.endpoint.URL.Hostname() == anthropicHost && header.Get("X-Api-Key") == "" && header.Get("Authorization") == "" {
		return &llm.Error{Kind: llm.Permanent, Message: "there is no API key; set " + p.keySetting}
	}
	return nil
}

func (p *Provider) mend(failure *llm.Error, model string) string {
	switch {
	case failure.Kind == llm.Unreachable:
		return "start the server, or correct its address (" + p.urlSetting + ")"
	case failure.Status == http.StatusUnauthorized:
		return "check the API key (" + p.keySetting + ")"
	case failure.Status == http.StatusNotFound && model == "":
		return "check " + p.urlSetting
	case failure.Status == http.StatusNotFound:
		return `check the model's name, "` + model + `", and the base URL`
	default:
		return ""
	}
}
