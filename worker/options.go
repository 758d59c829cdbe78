package worker

import (
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/tools/service"
)

// An Option plugs a part into a worker.
type Option struct{ apply func(*parts) }

// parts are what options can set.
type parts struct {
	providers map[string]llm.Provider
	tools     toolbox.Config
	profiles  map[string]Agent
	models    map[string]llm.Facts
	webhooks  map[string]delivery.Webhook
	programs  *Programs // nil if only profiles serves
	holdLink  func(context.Context, string) (string, error)
	reviewer  delivery.Reviewer
	telemetry telemetry.Config

	repository Repository
	prompts    prompt.Provider
	contexts   ContextBuilder
	finalizers []chain.Finalizer
}

// WithProvider lets workflow input pick the model "name/…". It replaces a built-in provider of the
// same name. Without it, the worker has the built-in ones, set up by variables such as OPENAI_API_KEY.
func WithProvider(name string, provider llm.Provider) Option {
	return Option{func(p *parts) { p.providers[name] = provider }}
}

// WithReviewer has reviewer see all speech first. Without one, only a profile's Review does.
func WithReviewer(reviewer delivery.Reviewer) Option {
	return Option{func(p *parts) { p.reviewer = reviewer }}
}

// WithHoldLink puts in each "held" webhook the address of a page on which a person decides that hold. Without
// it, there is none. A delivery's link is made once. If link fails, so does that attempt, and it is tried again.
func WithHoldLink(link func(ctx context.Context, holdID string) (string, error)) Option {
	return Option{func(p *parts) { p.holdLink = link }}
}

// WithTool adds a Go function, for the profiles that name it and for every ReAct loop, where it replaces
// a built-in tool of the same name. A cell calls "crm.lookup" as tools.crm.lookup. A call has five minutes.
func WithTool(tool tools.Tool) Option {
	return Option{func(p *parts) { p.tools.Funcs = append(p.tools.Funcs, tool) }}
}

// WithMCPServer lets a profile's Tools, or the mcp_tools of a template or a ReAct loop, name the server.
func WithMCPServer(name string, server mcp.Server) Option {
	return Option{func(p *parts) { p.tools.Servers[name] = server }}
}

// WithApproval has every call of some tools wait for a person, whatever a profile says. Each name is "NAME" or
// "NAME/FUNCTION". A chain or a ReAct loop cannot wait, so one whose mcp_tools has such a tool is refused.
func WithApproval(names ...string) Option {
	return Option{func(p *parts) { p.tools.Approval = append(p.tools.Approval, names...) }}
}

// assemble applies options over a worker's own providers and repository.
func (w *Worker) assemble(options []Option) (parts, error) {
	p := parts{
		providers: maps.Clone(w.builtin),
		contexts:  chain.Previous{},
		profiles:  map[string]Agent{},
		models:    map[string]llm.Facts{},
		webhooks:  map[string]delivery.Webhook{},
		tools:     toolbox.Config{Servers: map[string]mcp.Server{}, Services: map[string]service.Service{}},
	}
	for _, option := range options {
		option.apply(&p)
	}
	if p.repository == nil {
		p.repository = w.store
	}
	for _, name := range slices.Sorted(maps.Keys(p.webhooks)) {
		if err := p.webhooks[name].Validate(); err != nil {
			return parts{}, &job.InputError{Key: "webhooks." + name, Problem: err.Error()}
		}
	}
	return p, nil
}

// WithTracerProvider has each run of a workflow traced, with the GenAI conventions. By default none is. Give the
// provider an [IDGenerator]. The caller shuts it down, after [Worker.Stop].
func WithTracerProvider(provider trace.TracerProvider) Option {
	return Option{func(p *parts) { p.telemetry.Traces = provider }}
}

// WithTraceContent puts prompts, replies, code, outputs and the texts of errors in spans. By default, none is.
func WithTraceContent() Option {
	return Option{func(p *parts) { p.telemetry.Content = true }}
}

// WithMeterProvider has the worker count and time its work. By default it does not. Temporal's own metrics go to
// the client's MetricsHandler.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return Option{func(p *parts) { p.telemetry.Metrics = provider }}
}

// IDGenerator is for the OpenTelemetry SDK's trace.WithIDGenerator. A run's root span is written when the
// run ends, by any worker, and this gives it the id that its children have named. Without it, a run's spans
// share a trace, but lack their parent. Other spans get random ids.
type IDGenerator struct{ telemetry.IDGenerator }
