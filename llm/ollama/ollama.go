// Package ollama is the provider for an Ollama server.
//
// It uses Ollama's own API. Through the OpenAI-compatible one, a conversation
// that outgrows the context loses its oldest messages in silence. Here the
// context grows to fit, and what the model cannot hold is an [llm.Overflow] error.
package ollama

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

const defaultIdle = 5 * time.Minute

// Config says which server to use, and how.
type Config struct {
	// Host is the server's address, in any form that OLLAMA_HOST takes. The
	// default is 127.0.0.1:11434.
	Host string
	// HostSetting tells a user, in errors, where to correct Host. The default is OLLAMA_HOST.
	HostSetting string
	// APIKey is sent as a bearer token, for ollama.com or a proxy.
	APIKey string
	// ContextLength is the context to ask for, in tokens. By default it is the
	// server's own, doubled whenever a request needs more, up to the model's maximum.
	ContextLength int
	// IdleTimeout is how long a stream may send nothing once the model has begun
	// to write. The default is 5 minutes, since Ollama is silent while the model
	// writes a tool call. The wait for the first token may be five times as long.
	IdleTimeout time.Duration
}

// A Provider is an [llm.Provider] for one server.
type Provider struct {
	endpoint      exchange.Endpoint
	hostSetting   string
	key           string
	contextLength int
	versionOK     atomic.Bool
	rooms         sync.Map // a *room for each model
	sighted       sync.Map // for each model that was sent a picture, whether it takes them
	refusals      *fallback.Memory
}

var _ llm.Provider = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	host, err := parseHost(config.Host)
	if err != nil {
		return nil, err
	}
	p := &Provider{
		hostSetting: cmp.Or(config.HostSetting, "OLLAMA_HOST"), key: strings.TrimSpace(config.APIKey),
		contextLength: config.ContextLength, refusals: fallback.NewMemory(),
	}
	p.endpoint = exchange.Endpoint{
		URL:     host,
		Idle:    cmp.Or(config.IdleTimeout, defaultIdle),
		Secrets: []string{p.key},
		Mend:    p.mend,
	}
	return p, nil
}

// URL returns the server's address.
func (p *Provider) URL() string { return p.endpoint.Public() }

// Generate implements [llm.Provider]. The first call also asks the server for
// its version, a model's first long request for the size of its context, and its
// first picture for whether it takes them.
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	response, err := p.chat(ctx, req, onDelta)
	if err != nil {
		return llm.Response{}, p.endpoint.Explain(ctx, req.Model, err)
	}
	return response, nil
}

func (p *Provider) chat(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	if err := p.checkVersion(ctx); err != nil {
		return llm.Response{}, err
	}
	req, unseen, err := p.withhold(ctx, req)
	if err != nil {
		return llm.Response{}, err
	}
	contextLength, err := p.contextFor(ctx, req)
	if err != nil {
		return llm.Response{}, err
	}
	response, err := p.refusals.Generate(req, onDelta, func(a *fallback.Attempt) (llm.Response, error) {
		return p.send(ctx, a.Request, contextLength, a.OnDelta)
	})
	if failure, ok := errors.AsType[*llm.Error](err); ok && failure.Kind == llm.Overflow && p.contextLength == 0 {
		err = p.afterOverflow(ctx, req.Model, contextLength, failure)
	}
	response.Unseen = append(unseen, response.Unseen...)
	return response, err
}

// withhold takes PDFs out of a request, and its pictures too if the model lacks vision. Ollama would
// drop those in silence.
func (p *Provider) withhold(ctx context.Context, req llm.Request) (_ llm.Request, unseen []string, _ error) {
	if !slices.ContainsFunc(req.Messages, func(m llm.Message) bool { return len(m.Attachments) > 0 }) {
		return req, nil, nil
	}
	sighted, known := p.sighted.Load(req.Model)
	if !known {
		var shown struct{ Capabilities []string }
		if err := p.ask(ctx, http.MethodPost, "/api/show", map[string]any{"model": req.Model}, &shown); err != nil {
			return req, nil, err
		}
		sighted = shown.Capabilities == nil || slices.Contains(shown.Capabilities, "vision")
		p.sighted.Store(req.Model, sighted)
	}
	req, unseen = req.Withhold(func(a llm.Attachment) bool { return sighted == true && a.MediaType != llm.PDF })
	return req, unseen, nil
}

func (p *Provider) send(ctx context.Context, req llm.Request, contextLength int, onDelta func(llm.Delta)) (llm.Response, error) {
	body, err := encode(req, contextLength)
	if err != nil {
		return llm.Response{}, &llm.Error{Kind: llm.Permanent, Message: "encode the request: " + err.Error()}
	}
	call, err := p.open(ctx, http.MethodPost, "/api/chat", body)
	if err != nil {
		return llm.Response{}, err
	}
	defer call.Close()
	return receive(call, onDelta)
}

func (p *Provider) open(ctx context.Context, method, path string, body []byte) (*exchange.Call, error) {
	req, err := p.request(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	return p.endpoint.Open(req)
}

func (p *Provider) request(ctx context.Context, method, path string, body []byte) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, p.URL()+path, bytes.NewReader(body))
	if err != nil {
		return nil, &llm.Error{Kind: llm.Permanent, Message: errHost.Error()}
	}
	req.Header.Set("Content-Type", "application/json")
	if p.key != "" {
		req.Header.Set("Authorization", "Bearer "+p.key)
	}
	return req, nil
}

func (p *Provider) mend(failure *llm.Error, model string) string {
	switch {
	case failure.Kind == llm.Unreachable:
		return "start it with `ollama serve`, or correct " + p.hostSetting
	case failure.Kind == llm.Overflow && p.contextLength > 0:
		return "raise the provider's context length"
	case failure.Kind == llm.Overflow && p.isFull(model):
		return "that is all the context this model has: shorten the prompt, or pick a model with more"
	case failure.Kind == llm.Overflow:
		return "give Ollama more room, as with `OLLAMA_CONTEXT_LENGTH=32768 ollama serve`"
	case failure.Status == http.StatusNotFound && strings.Contains(failure.Message, "model"):
		return "run `ollama pull " + model + "`"
	case failure.Status == http.StatusNotFound:
		return "check " + p.hostSetting + ", which should not end in /v1 or /api"
	case strings.Contains(failure.Message, "does not support tools"):
		return "pick a model for which `ollama show` lists tools"
	default:
		return ""
	}
}
