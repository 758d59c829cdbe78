package telemetry

import (
	"context"
	"regexp"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
)

// toolName is what can be a tool's name. A model may write anything in its place, and that is content.
var toolName = regexp.MustCompile(`^[\w./:-]{1,128}$`)

// Call is a tool's call, or a cell's.
type Call struct {
	// ID is the model's own for the call, if it has one.
	ID, Name, Arguments string
}

// An Execution is a call under way. A nil one records nothing, and nor does one that is never ended.
type Execution struct {
	*scope
	span  trace.Span
	began time.Time
	name  string
	cell  bool
}

// StartCell begins to record a cell. The tool calls made in the context that it returns are the cell's.
func StartCell(ctx context.Context, call Call) (context.Context, *Execution) {
	return startExecution(ctx, call, true)
}

// StartTool begins to record a call of an MCP, HTTP or Go tool.
func StartTool(ctx context.Context, call Call) (context.Context, *Execution) {
	return startExecution(ctx, call, false)
}

func startExecution(ctx context.Context, call Call, cell bool) (context.Context, *Execution) {
	s := scopeOf(ctx)
	if s == nil {
		return ctx, nil
	}
	e := &Execution{scope: s, began: time.Now(), name: otherName, cell: cell}
	if toolName.MatchString(call.Name) {
		e.name = call.Name
	}
	attributes := []attribute.KeyValue{semconv.GenAIToolName(e.name), semconv.GenAIToolType("function")}
	if call.ID != "" {
		attributes = append(attributes, semconv.GenAIToolCallID(clip(call.ID, maxNameBytes)))
	}
	ctx, e.span = s.start(ctx, semconv.GenAIOperationNameExecuteTool, e.name, trace.WithAttributes(attributes...))
	if s.shows(e.span) {
		e.span.SetAttributes(semconv.GenAIToolCallArgumentsKey.String(clip(call.Arguments, maxTextBytes)))
	}
	return ctx, e
}

// End records a result, whose status is in the transcript's words. With no status, this attempt got
// no result: it has a span, and the attempt that gets one is counted.
func (e *Execution) End(ctx context.Context, status, result string) {
	if e == nil {
		return
	}
	defer e.span.End()
	switch status {
	case "":
		e.span.SetAttributes(statusKey.String("detached"))
		return
	case "error", "interrupted", "unknown":
		e.fail(e.span, status, nil)
	}
	e.span.SetAttributes(statusKey.String(status))
	if e.shows(e.span) {
		e.span.SetAttributes(semconv.GenAIToolCallResultKey.String(clip(result, maxTextBytes)))
	}

	seconds, ended := time.Since(e.began).Seconds(), metric.WithAttributes(statusLabel.String(status))
	if e.cell {
		e.cells.Add(ctx, 1, ended)
		e.cellTime.Record(ctx, seconds, ended)
		return
	}
	tool := metric.WithAttributes(toolLabel.String(e.tools.label(e.name)))
	e.toolCalls.Add(ctx, 1, tool, ended)
	e.toolTime.Record(ctx, seconds, tool)
}
