package harness

import (
	"context"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
)

// History is the size of a workflow's runs, from the first to the last that continued it as new.
type History struct {
	Runs  int
	Bytes int64
	// Longest is the most events that one run had.
	Longest int64
}

// MeasureHistory walks the runs of a workflow, open or closed.
func MeasureHistory(ctx context.Context, temporal client.Client, id string) (h History, _ error) {
	latest, err := temporal.DescribeWorkflowExecution(ctx, id, "")
	if err != nil {
		return h, err
	}
	for run := latest.WorkflowExecutionInfo.FirstRunId; ; {
		described, err := temporal.DescribeWorkflowExecution(ctx, id, run)
		if err != nil {
			return h, err
		}
		info := described.WorkflowExecutionInfo
		h = History{h.Runs + 1, h.Bytes + info.HistorySizeBytes, max(h.Longest, info.HistoryLength)}
		if info.Status != enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
			return h, nil
		}
		end, err := temporal.GetWorkflowHistory(ctx, id, run, false, enums.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT).Next()
		if err != nil {
			return h, err
		}
		run = end.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId()
	}
}
