// Package workflows holds dormouse's Temporal workflows. They only orchestrate: the code here is
// deterministic, does no I/O, and keeps no conversation in history. Package worker registers them;
// programs start them by the names in package api.
//
// Begin with agent_turn.go, which has the whole life of a turn.
package workflows

import (
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// Register adds every workflow to a worker or a replayer. Either also needs [Interceptor].
func Register(registry worker.WorkflowRegistry) {
	registry.RegisterWorkflowWithOptions(agentTurn, workflow.RegisterOptions{Name: api.WorkflowAgentTurn})
	registry.RegisterWorkflowWithOptions(runHold, workflow.RegisterOptions{Name: api.WorkflowHold})
	registry.RegisterWorkflowWithOptions(runOutbox, workflow.RegisterOptions{Name: wire.WorkflowOutbox})
	registry.RegisterWorkflowWithOptions(runChain, workflow.RegisterOptions{Name: api.WorkflowChain})
	registry.RegisterWorkflowWithOptions(runBatch, workflow.RegisterOptions{Name: api.WorkflowBatch})
	registry.RegisterWorkflowWithOptions(runLane, workflow.RegisterOptions{Name: wire.WorkflowLane})
	registry.RegisterWorkflowWithOptions(schedule, workflow.RegisterOptions{Name: api.WorkflowScheduler})
	registry.RegisterWorkflowWithOptions(runReAct, workflow.RegisterOptions{Name: api.WorkflowReAct})
	registry.RegisterWorkflowWithOptions(wakeSession, workflow.RegisterOptions{Name: api.WorkflowWake})
}
