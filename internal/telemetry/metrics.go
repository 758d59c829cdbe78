package telemetry

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Workflow input names models, and a model names tools. So a worker takes only so many of each for a label.
const (
	maxModels    = 50
	maxTools     = 200
	maxNameBytes = 128
	otherName    = "other"
)

const (
	providerLabel = attribute.Key("provider")
	modelLabel    = attribute.Key("model")
	typeLabel     = attribute.Key("type")
	toolLabel     = attribute.Key("tool")
	statusLabel   = attribute.Key("status")
	outcomeLabel  = attribute.Key("outcome")
)

// Seconds are the bounds of a histogram of durations, from a quick cell to a slow model.
var Seconds = []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300}

type instruments struct {
	meter metric.Meter

	requests, tokens, cells, toolCalls, turns, deliveries metric.Int64Counter
	cost                                                  metric.Float64Counter
	requestTime, cellTime, toolTime                       metric.Float64Histogram

	models, tools names
}

func newInstruments(meter metric.Meter) (*instruments, error) {
	var failures []error
	counter := func(name, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description))
		failures = append(failures, err)
		return c
	}
	timer := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(Seconds...))
		failures = append(failures, err)
		return h
	}
	cost, err := meter.Float64Counter("dormouse_model_cost_usd", metric.WithDescription("Dollars spent on models whose price is known."))
	in := &instruments{
		meter: meter, cost: cost, models: names{limit: maxModels}, tools: names{limit: maxTools},

		requests:    counter("dormouse_model_requests", "Requests to models."),
		tokens:      counter("dormouse_model_tokens", "Tokens, as providers report them."),
		requestTime: timer("dormouse_model_request_duration", "Time from a request to the end of its reply."),
		cells:       counter("dormouse_cells", "Cells that got a result."),
		cellTime:    timer("dormouse_cell_duration", "Time to a cell's result, with its kernel's start."),
		toolCalls:   counter("dormouse_tool_calls", "Calls of MCP, HTTP and Go tools."),
		toolTime:    timer("dormouse_tool_call_duration", "Time to a tool's result."),
		turns:       counter("dormouse_turns", "Turns that ended."),
		deliveries:  counter("dormouse_deliveries", "Attempts to post to a webhook."),
	}
	if err := errors.Join(append(failures, err)...); err != nil {
		return nil, err
	}
	// Prometheus sees no increase in a series that begins at 1, so an alert would miss the first failure.
	ctx := context.Background()
	in.turns.Add(ctx, 0, metric.WithAttributes(statusLabel.String("failed")))
	in.cells.Add(ctx, 0, metric.WithAttributes(statusLabel.String("unknown")))
	in.deliveries.Add(ctx, 0, metric.WithAttributes(outcomeLabel.String("failed")))
	return in, nil
}

// WatchKernels reports the live kernels at each collection, until stop is called.
func (r *Recorder) WatchKernels(count func() int) (stop func(), _ error) {
	gauge, err := r.meter.Int64ObservableGauge("dormouse_kernels", metric.WithDescription("Live Python kernels in the data folder, the spare aside."))
	if err != nil {
		return nil, fmt.Errorf("create the metric of kernels: %w", err)
	}
	watch, err := r.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		o.ObserveInt64(gauge, int64(count()))
		return nil
	}, gauge)
	if err != nil {
		return nil, fmt.Errorf("watch the kernels: %w", err)
	}
	return func() { _ = watch.Unregister() }, nil // At worst, a gauge stays.
}

// CountDelivery counts an attempt to post to a webhook.
func CountDelivery(ctx context.Context, outcome string) {
	if s := scopeOf(ctx); s != nil {
		s.deliveries.Add(ctx, 1, metric.WithAttributes(outcomeLabel.String(outcome)))
	}
}

// names bounds the values of a label: the first to come keep their places.
type names struct {
	limit int

	mu    sync.Mutex
	taken map[string]bool
}

func (n *names) label(name string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.taken[name] {
		if len(n.taken) == n.limit {
			return otherName
		}
		if n.taken == nil {
			n.taken = map[string]bool{}
		}
		n.taken[name] = true
	}
	return name
}
