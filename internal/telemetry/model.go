package telemetry

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/dormouse/dormouse/llm"
)

var errPanicked = &llm.Error{Kind: llm.Permanent, Message: "the provider panicked"}

// Provider returns a provider that records each request to p. Models is by "provider/name", for prices.
func Provider(name string, p llm.Provider, models map[string]llm.Facts) llm.Provider {
	return provider{p, name, models}
}

type provider struct {
	llm.Provider
	name   string
	models map[string]llm.Facts
}

// Admit applies the wrapped provider's rule, if that is an [llm.Gatekeeper].
func (p provider) Admit(model string) error { return llm.Admit(p.Provider, model) }

func (p provider) Generate(ctx context.Context, request llm.Request, onDelta func(llm.Delta)) (response llm.Response, err error) {
	s := scopeOf(ctx)
	if s == nil {
		return p.Provider.Generate(ctx, request, onDelta)
	}
	c := chat{scope: s, provider: p.name, model: clip(request.Model, maxNameBytes), began: time.Now()}
	c.facts, c.configured = p.models[p.name+"/"+request.Model]
	ctx, c.span = s.start(ctx, semconv.GenAIOperationNameChat, c.model, trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(describeProvider(p.name), semconv.GenAIRequestModel(c.model)))
	if c.span.IsRecording() {
		c.span.SetAttributes(append(describeOptions(request.Options), describeServer(p.URL())...)...)
	}
	if s.shows(c.span) {
		c.span.SetAttributes(semconv.GenAIInputMessagesKey.String(inputMessages(request.Messages)))
	}
	defer func() { c.end(ctx, response, err) }()
	err = errPanicked // The deferred call sees this error only if Generate panics.
	return p.Provider.Generate(ctx, request, onDelta)
}

// chat is a request under way.
type chat struct {
	*scope
	span            trace.Span
	provider, model string
	facts           llm.Facts
	configured      bool
	began           time.Time
}

func (c chat) end(ctx context.Context, response llm.Response, err error) {
	defer c.span.End()
	status := "ok"
	if err != nil {
		status = errorType(ctx, err)
		c.fail(c.span, status, err)
	} else {
		c.span.SetAttributes(semconv.GenAIResponseFinishReasons(clip(response.FinishReason, maxNameBytes)))
		if c.shows(c.span) {
			c.span.SetAttributes(semconv.GenAIOutputMessagesKey.String(outputMessages(response)))
		}
	}

	model := c.model
	if !c.configured { // The config bounds the rest.
		model = c.models.label(model)
	}
	labels := func(more ...attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributes(append(more, providerLabel.String(c.provider), modelLabel.String(model))...)
	}
	c.requests.Add(ctx, 1, labels(statusLabel.String(status)))
	c.requestTime.Record(ctx, time.Since(c.began).Seconds(), labels())

	used := response.Usage
	if used == nil {
		return
	}
	for _, count := range []struct {
		label  string
		key    attribute.Key
		tokens int64
	}{
		{"input", semconv.GenAIUsageInputTokensKey, used.InputTokens},
		{"output", semconv.GenAIUsageOutputTokensKey, used.OutputTokens},
		{"cached", semconv.GenAIUsageCacheReadInputTokensKey, used.CachedTokens},
		{"cache_write", semconv.GenAIUsageCacheCreationInputTokensKey, used.CacheWriteTokens},
		{"reasoning", semconv.GenAIUsageReasoningOutputTokensKey, used.ReasoningTokens},
	} {
		c.span.SetAttributes(count.key.Int64(count.tokens))
		c.tokens.Add(ctx, max(count.tokens, 0), labels(typeLabel.String(count.label)))
	}
	if price := c.facts.Price; price != nil {
		usd := max(price.Of(*used), 0)
		c.span.SetAttributes(costKey.Float64(usd))
		c.cost.Add(ctx, usd, labels())
	}
}

func errorType(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return "interrupted"
	}
	if failure, ok := errors.AsType[*llm.Error](err); ok {
		return string(cmp.Or(failure.Kind, llm.Transient))
	}
	return string(llm.Transient)
}

// describeProvider uses the conventions' name for the one built-in provider that they call otherwise.
func describeProvider(name string) attribute.KeyValue {
	if name == "google" {
		return semconv.GenAIProviderNameGCPGemini
	}
	return semconv.GenAIProviderNameKey.String(name)
}

func describeOptions(o llm.Options) (described []attribute.KeyValue) {
	if o.MaxTokens > 0 {
		described = append(described, semconv.GenAIRequestMaxTokens(o.MaxTokens))
	}
	if o.Temperature != nil {
		described = append(described, semconv.GenAIRequestTemperature(*o.Temperature))
	}
	if o.TopP != nil {
		described = append(described, semconv.GenAIRequestTopP(*o.TopP))
	}
	if o.Seed != nil {
		described = append(described, semconv.GenAIRequestSeed(*o.Seed))
	}
	return described
}

func describeServer(address string) []attribute.KeyValue {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil
	}
	port, err := strconv.Atoi(u.Port())
	if err != nil {
		port = map[string]int{"http": 80, "https": 443}[u.Scheme]
	}
	return []attribute.KeyValue{semconv.ServerAddress(u.Hostname()), semconv.ServerPort(port)}
}
