package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
)

// A run may last a month and move between workers, so no process holds its span open. The ids of its
// trace and of that span come from the run's id. Any worker can thus add a child, and whichever sees the
// run end writes the root.

// Run is one run of a workflow, and one trace.
type Run struct {
	// Conversation is the workflow's id: a session's name, or the id of a chain or a ReAct loop.
	Conversation string
	ID           string
	// Agent tells an agent from a fixed workflow.
	Agent bool
	// Name is the agent's or the workflow's, if it is known.
	Name string
}

// Ending is how a run went.
type Ending struct {
	Start  time.Time
	Status string
	// ErrorType is empty unless the run failed.
	ErrorType string
	Err       error
	// Related are the ids of the run that this one continues, and of its parent.
	Related []string
}

// Enter returns a context in which work is recorded as part of a run.
func (r *Recorder) Enter(ctx context.Context, run Run) context.Context {
	// This root is never ended, and so never exported. Starting it has the sampler decide for the run.
	_, root := r.startRoot(ctx, run)
	ctx = trace.ContextWithSpanContext(ctx, root.SpanContext())
	return context.WithValue(ctx, scopeKey{}, &scope{r, run.Conversation})
}

// End writes a run's root span.
func (r *Recorder) End(ctx context.Context, run Run, end Ending) {
	options := []trace.SpanStartOption{trace.WithTimestamp(end.Start), trace.WithAttributes(statusKey.String(end.Status))}
	for _, id := range end.Related {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: trace.NewSpanContext(idsOf(id))}))
	}
	_, root := r.startRoot(ctx, run, options...)
	if end.ErrorType != "" {
		r.fail(root, end.ErrorType, end.Err)
	}
	root.End()
}

// CountTurn counts a turn that has ended.
func (r *Recorder) CountTurn(ctx context.Context, status string) {
	r.turns.Add(ctx, 1, metric.WithAttributes(statusLabel.String(status)))
}

func (r *Recorder) startRoot(ctx context.Context, run Run, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	operation, nameKey := semconv.GenAIOperationNameInvokeWorkflow, semconv.GenAIWorkflowNameKey
	attributes := []attribute.KeyValue{runKey.String(run.ID)}
	if run.Agent {
		operation, nameKey = semconv.GenAIOperationNameInvokeAgent, semconv.GenAIAgentNameKey
		// The conventions require a provider, and one run may ask several.
		attributes = append(attributes, semconv.GenAIProviderNameKey.String("dormouse"))
	}
	if run.Name != "" {
		attributes = append(attributes, nameKey.String(run.Name))
	}
	// A parent with a trace id and no span id makes a root in that trace, whatever the provider.
	ids := idsOf(run.ID)
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(ids.TraceID))
	ctx = context.WithValue(ctx, rootKey{}, ids.SpanID)
	return (&scope{r, run.Conversation}).start(ctx, operation, run.Name, append(options, trace.WithAttributes(attributes...))...)
}

func idsOf(run string) trace.SpanContextConfig {
	sum := sha256.Sum256([]byte(run))
	return trace.SpanContextConfig{TraceID: trace.TraceID(sum[:16]), SpanID: trace.SpanID(sum[16:24])}
}

type rootKey struct{}

// IDGenerator gives a run's root span the id that its children name, and all else random ids.
type IDGenerator struct{}

// NewIDs returns the ids of a span that has no parent.
func (g IDGenerator) NewIDs(ctx context.Context) (id trace.TraceID, _ trace.SpanID) {
	rand.Read(id[:])
	return id, g.NewSpanID(ctx, id)
}

// NewSpanID returns the id of a span in a known trace.
func (IDGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	id, isRoot := ctx.Value(rootKey{}).(trace.SpanID)
	if !isRoot {
		rand.Read(id[:])
	}
	return id
}
