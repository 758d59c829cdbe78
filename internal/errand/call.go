package errand

import (
	"context"
	"encoding/json"

	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
)

// Traced returns a call's Run, which also tells telemetry of it.
func Traced(call *toolbox.Call) func(context.Context) (json.RawMessage, error) {
	return func(ctx context.Context) (json.RawMessage, error) {
		ctx, execution := telemetry.StartTool(ctx, telemetry.Call{Name: call.Name, Arguments: string(call.Arguments)})
		value, err := call.Run(ctx)
		if execution != nil {
			outcome := Called(value, err)
			execution.End(ctx, outcome.Status, string(outcome.Output)+outcome.Error)
		}
		return value, err
	}
}
