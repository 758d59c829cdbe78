package toolbox

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/tools"
)

func goFunction(own string, tool tools.Tool) *function {
	return &function{
		name: name{own: own}, description: tool.Description, schema: tool.Parameters,
		repeatable: tool.Repeatable, approval: tool.Approval,
		run: func(ctx context.Context, _ string, arguments json.RawMessage) (json.RawMessage, error) {
			value, err := job.CallFunc(ctx, func(ctx context.Context) (json.RawMessage, error) { return tool.Value(ctx, arguments) })
			if errors.As(err, new(job.PanicError)) || errors.As(err, new(job.AbandonedError)) {
				err = unseenError{err}
			}
			return value, err
		},
	}
}
