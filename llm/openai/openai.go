// Package openai is the provider for OpenAI, and for any other server that
// speaks its chat completions protocol: llama.cpp, vLLM, OpenRouter, DeepSeek,
// Gemini and many more.
package openai

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
)

const (
	defaultBaseURL = "https://api.openai.com/v1"
	defaultIdle    = 3 * time.Minute
	// usageGrace is how long to wait for usage, which follows the finish reason.
	usageGrace = 10 * time.Second
)

// Config says which server to use, and how.
type Config struct {
	// BaseURL is the address before /chat/completions, as in OPENAI_BASE_URL. The
	// default is OpenAI's own. A query is sent with each request.
	BaseURL string
	// APIKey is sent as a bearer token. Only OpenAI's own server must have one;
	// there, each request without it fails before it is sent.
	APIKey string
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
	endpoint exchange.Endpoint
	dialect  dialect
	key      string
	header   http.Header
	extra    map[string]any
}

var _ llm.Provider = (*Provider)(nil)

// New returns a provider. It makes no request.
func New(config Config) (*Provider, error) {
	base, err := url.Parse(cmp.Or(strings.TrimSpace(config.BaseURL), defaultBaseURL))
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		// The URL is not quoted, as it may hold a key.
		return nil, errors.New("the base URL is not an HTTP address; write it like http://localhost:8080/v1")
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/chat/completions")

	p := &Provider{
		dialect: dialectOf(base.Hostname()),
		key:     strings.TrimSpace(config.APIKey),
		header:  http.Header{},
		extra:   maps.Clone(config.ExtraBody),
	}
	secrets := []string{p.key}
	for name, value := range config.Headers {
		p.header.Set(name, value)
		secrets = append(secrets, value, strings.TrimPrefix(value, "Bearer "))
	}
	if strings.ContainsAny(strings.Join(secrets, ""), "\r\n\x00") {
		return nil, errors.New("the API key or a header has a line break in it; put it on one line")
	}
	p.endpoint = exchange.Endpoint{URL: base, Idle: cmp.Or(config.IdleTimeout, defaultIdle), Secrets: secrets, Mend: mend}
	return p, nil
}

// URL returns the base URL, with no user info or query.
func (p *Provider) URL() string { return p.endpoint.Public() }

// Generate implements [llm.Provider].
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	reply := newReply(onDelta)
	if err := p.stream(ctx, req, reply); err != nil {
		return llm.Response{Usage: reply.usage}, p.endpoint.Explain(ctx, req.Model, err)
	}
	return reply.response(), nil
}

func (p *Provider) checkKey() error {
	if p.endpoint.URL.Hostname() == openAIHost && p.key == "" && p.header.Get("Authorization") == "" {
		return &llm.Error{Kind: llm.Permanent,
			Message: "there is no API key; set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs none"}
	}
	return nil
}

func (p *Provider) stream(ctx context.Context, req llm.Request, reply *reply) error {
	if err := p.checkKey(); err != nil {
		return err
	}
	body, err := p.encode(req)
	if err != nil {
		return &llm.Error{Kind: llm.Permanent, Message: "encode the request: " + err.Error()}
	}

	transport := &transport{provider: p, body: body}
	config := goopenai.DefaultConfig(p.key)
	config.BaseURL, config.HTTPClient = p.URL(), transport
	// The transport supplies the real request. Given this empty one, the client
	// also has no model name to judge by OpenAI's rules on another's server.
	stream, err := goopenai.NewClientWithConfig(config).CreateChatCompletionStream(ctx, goopenai.ChatCompletionRequest{})
	if err != nil {
		return err
	}
	defer transport.call.Close()
	return receive(ctx, stream, transport.call, reply)
}

// receive reads chunks to the end. Only a finish reason makes a reply complete:
// some servers send [DONE] after an error, and some never send it.
func receive(ctx context.Context, stream *goopenai.ChatCompletionStream, call *exchange.Call, reply *reply) error {
	for {
		data, err := stream.RecvRaw()
		if err != nil {
			if reply.finishReason == "" || ctx.Err() != nil {
				return err
			}
			if errors.Is(err, io.EOF) {
				call.Drain()
			}
			return nil
		}

		size, finished := reply.draft.Size(), reply.finishReason != ""
		if err := reply.add(data); err != nil {
			return err
		}
		if reply.draft.Size() > size {
			call.Progress()
		}
		if !finished && reply.finishReason != "" {
			call.Linger(usageGrace)
		}
	}
}

func mend(failure *llm.Error, model string) string {
	switch {
	case failure.Kind == llm.Unreachable:
		return "start the server, or correct its address (OPENAI_BASE_URL)"
	case failure.Kind != llm.Permanent:
		return ""
	case failure.Status == http.StatusUnauthorized:
		return "check the API key (OPENAI_API_KEY)"
	case failure.Status == http.StatusPaymentRequired, failure.Status == http.StatusTooManyRequests:
		return "add credit or raise the spending limit with the provider"
	case strings.Contains(failure.Message, "/v1/responses"):
		return `the Responses API is not supported: set the reasoning effort to "none", or pick another model`
	case failure.Status == http.StatusNotFound:
		return `check the model's name, "` + model + `", and the base URL, which usually ends in /v1`
	default:
		return ""
	}
}
