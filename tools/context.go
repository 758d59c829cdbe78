package tools

import (
	"context"
	"maps"
)

type contextKey struct{}

// ContextOf returns whom a call is for: the context that came with its turn or run, such as {"customer": "ana"}.
// Neither the model nor its cell can set that, so a tool may trust it. The map is a copy, and never nil.
func ContextOf(ctx context.Context) map[string]string {
	given, _ := ctx.Value(contextKey{}).(map[string]string)
	values := make(map[string]string, len(given))
	maps.Copy(values, given)
	return values
}

// WithContext returns a ctx for which [ContextOf] gives these values. The worker does this for each call, so
// only a tool's own tests need to.
func WithContext(ctx context.Context, values map[string]string) context.Context {
	return context.WithValue(ctx, contextKey{}, maps.Clone(values))
}
