package toolbox

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/tools"
)

// funcTimeout is for a tool in Go. An MCP server and an HTTP service have their own.
const funcTimeout = 5 * time.Minute

// goFunction describes a Go tool as a function. Its result is text with asText, and otherwise a value.
func goFunction(own string, tool tools.Tool, asText bool) *function {
	return &function{
		name: name{own: own}, description: tool.Description, schema: tool.Parameters,
		repeatable: tool.Repeatable, readOnly: tool.Repeatable, approval: tool.Approval, needs: tool.Needs,
		run: func(ctx context.Context, _ any, arguments json.RawMessage) (result, error) {
			return guard(ctx, func(ctx context.Context) (got result, err error) {
				if asText {
					got.text, err = tool.Call(ctx, arguments)
				} else {
					got.value, err = tool.Value(ctx, arguments)
				}
				return got, err
			})
		},
	}
}

// guard gives up on a Go tool that panics, or outlasts its time or ctx, even if that does not heed its context.
func guard(ctx context.Context, call func(context.Context) (result, error)) (result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, funcTimeout, fmt.Errorf("it took more than %v", funcTimeout))
	defer cancel()
	var got result
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- unknownError{fmt.Errorf("it panicked: %v", cause)}
			}
		}()
		var err error
		got, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return got, err
		}
	case <-ctx.Done():
	}
	return result{}, unknownError{context.Cause(ctx)}
}
