// Package ollama is the provider for an Ollama server.
//
// It uses Ollama's own API. Through the OpenAI-compatible one, a conversation
// that outgrows the context loses its oldest messages in silence. Here the
// context grows to fit, and what the model cannot hold is an [llm.Overflow] error.
package ollama

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

const defaultIdle = 5 * time.Minute

type object = map[string]any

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
	endpoint      *exchange.Endpoint
	hostSetting   string
	contextLength int
	versionOK     atomic.Bool
	windows       sync.Map // It has a *window for each model.
	vision        sync.Map // It says, for each model that was sent a picture, whether it takes them.
	refusals      *fallback.Memory
}

var _ interface {
	llm.Provider
	llm.Checker
} = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	host, err := parseHost(config.Host)
	if err != nil {
		return nil, err
	}
	p := &Provider{hostSetting: cmp.Or(config.HostSetting, "OLLAMA_HOST"), contextLength: config.ContextLength, refusals: fallback.NewMemory()}
	p.endpoint, err = exchange.New(exchange.Config{
		BaseURL: host, APIKey: config.APIKey, IdleTimeout: cmp.Or(config.IdleTimeout, defaultIdle), Advise: p.advise,
	})
	if err != nil {
		return nil, err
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
	return response, p.endpoint.Explain(ctx, req.Model, err)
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
	if err != nil {
		return llm.Response{}, err
	}
	response.Unseen = append(unseen, response.Unseen...)
	return response, nil
}

// withhold takes PDFs out of a request, and its pictures too if the model lacks vision. Ollama would
// drop those in silence.
func (p *Provider) withhold(ctx context.Context, req llm.Request) (_ llm.Request, unseen []string, _ error) {
	if !slices.ContainsFunc(req.Messages, func(m llm.Message) bool { return len(m.Attachments) > 0 }) {
		return req, nil, nil
	}
	takesPictures, known := p.vision.Load(req.Model)
	if !known {
		var shown struct{ Capabilities []string }
		if err := p.ask(ctx, "api/show", object{"model": req.Model}, &shown); err != nil {
			return req, nil, err
		}
		takesPictures = shown.Capabilities == nil || slices.Contains(shown.Capabilities, "vision")
		p.vision.Store(req.Model, takesPictures)
	}
	req, unseen = req.Withhold(func(a llm.Attachment) bool { return takesPictures == true && a.MediaType != llm.PDF })
	return req, unseen, nil
}

func (p *Provider) send(ctx context.Context, req llm.Request, contextLength int, onDelta func(llm.Delta)) (llm.Response, error) {
	stream, err := p.endpoint.Open(ctx, "api/chat", newRequest(req, contextLength))
	if err != nil {
		return llm.Response{}, err
	}
	defer stream.Close()
	r := &reply{draft: draft.New(onDelta)}
	if err := stream.Receive(stream.Line, r.draft, r.add); err != nil {
		return llm.Response{}, err
	}
	return r.response(), nil
}

// Check implements [llm.Checker]. It does not load the model. An empty name checks the server alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	err := p.checkVersion(ctx)
	switch {
	case err != nil:
	case model == "": // A server need not tell its version, so only another request shows that it is Ollama.
		_, err = p.endpoint.Fetch(ctx, "api/tags", nil)
	default:
		_, err = p.endpoint.Fetch(ctx, "api/show", object{"model": model})
	}
	return p.endpoint.Explain(ctx, model, err)
}

// checkVersion refuses a server from before 0.12.6, which would ignore our
// "truncate": false and trim the prompt anyway.
func (p *Provider) checkVersion(ctx context.Context) error {
	if p.versionOK.Load() {
		return nil
	}
	var server struct{ Version string }
	if err := p.ask(ctx, "api/version", nil, &server); err != nil {
		return err
	}
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(server.Version, "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	// A build from source says 0.0.0, and a proxy may say nothing. Trust those.
	if slices.Max(parts) > 0 && slices.Compare(parts, []int{0, 12, 6}) < 0 {
		return &llm.Error{Kind: llm.Permanent,
			Message: "Ollama " + server.Version + " trims long prompts in silence; upgrade it to 0.12.6 or later"}
	}
	p.versionOK.Store(true)
	return nil
}

// ask reads a route's answer to a question, which is nil for a GET. It leaves answer as it is if the
// server lacks the route, or answers in another form.
func (p *Provider) ask(ctx context.Context, path string, question, answer any) error {
	document, err := p.endpoint.Fetch(ctx, path, question)
	if refusal, ok := errors.AsType[*llm.Error](err); ok && !refusal.Retryable() {
		if refusal.Status == http.StatusNotFound && strings.Contains(refusal.Message, "model '") {
			return err // The model may yet be pulled, so nothing is to be remembered of it.
		}
		return nil
	}
	_ = json.Unmarshal(document, answer)
	return err
}

func (p *Provider) advise(failure *llm.Error, model string) string {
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
