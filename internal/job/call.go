package job

import (
	"context"
	"fmt"
	"time"
)

// callTimeout is for a tool in Go. An MCP server and an HTTP service have their own.
const callTimeout = 5 * time.Minute

// PanicError is a panic in a tool.
type PanicError struct{ Value any }

func (e PanicError) Error() string { return fmt.Sprintf("it panicked: %v", e.Value) }

// AbandonedError is a call whose time was up, or whose caller left, before it gave a result.
type AbandonedError struct{ error }

func (e AbandonedError) Unwrap() error { return e.error }

// CallFunc runs a tool that is written in Go. It gives up on one that outlasts its five minutes or
// ctx, even if that does not heed its context. The error is the tool's own, a [PanicError] or an
// [AbandonedError].
func CallFunc[T any](ctx context.Context, call func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("it took more than %v", callTimeout))
	defer cancel()
	var result T
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- PanicError{cause}
			}
		}()
		var err error
		result, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return result, err
		}
	case <-ctx.Done():
	}
	return none, AbandonedError{context.Cause(ctx)}
}
