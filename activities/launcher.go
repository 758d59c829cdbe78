package activities

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
)

// launcher is the [chain.Launcher] of a scheduler's namespace and task queue.
type launcher struct {
	client      client.Client
	name, queue string
}

func newLauncher(ctx context.Context) (launcher, error) {
	c, info := activity.GetClient(ctx), activity.GetInfo(ctx)
	// Every Temporal has a namespace called "default", but each gives it an id of its own.
	namespace, err := c.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: info.Namespace})
	if err != nil {
		return launcher{}, fmt.Errorf("look up the namespace: %w", err)
	}
	return launcher{client: c, name: namespace.GetNamespaceInfo().GetId(), queue: info.TaskQueue}, nil
}

func (l launcher) Name() string { return l.name }

func (l launcher) Open(ctx context.Context, id string) (bool, error) {
	description, err := l.client.DescribeWorkflowExecution(ctx, id, "")
	if errors.As(err, new(*serviceerror.NotFound)) || errors.As(err, new(*serviceerror.InvalidArgument)) || unsendable(err) {
		return false, nil
	}
	return description.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING, err
}

func (l launcher) Launch(ctx context.Context, id, claim string) error {
	if id == "" { // The client would make one up.
		return &job.InputError{Key: "name", Problem: "it is empty: give the run one"}
	}
	options := client.StartWorkflowOptions{ID: id, TaskQueue: l.queue}
	_, err := l.client.ExecuteWorkflow(ctx, options, api.WorkflowChain, api.ChainInput{Resume: true, Claim: claim})
	if errors.As(err, new(*serviceerror.InvalidArgument)) {
		return &job.InputError{Key: "name", Problem: "it cannot be a workflow's id: " + err.Error()}
	}
	if unsendable(err) {
		return &job.InputError{Key: "name", Problem: "it is not printable ASCII: rename the run, or dial the worker's Temporal with starter.DialOption"}
	}
	return err
}

// unsendable reports whether gRPC has refused the header in which the SDK repeats a workflow's id.
func unsendable(err error) bool {
	return err != nil && strings.Contains(err.Error(), `"temporal-resource-id"`)
}

func (l launcher) Check(ctx context.Context) error {
	_, err := l.client.CheckHealth(ctx, nil)
	return err
}

func (launcher) Warn(ctx context.Context, id string, err error) {
	activity.GetLogger(ctx).Warn("passed over a run that could not be scheduled", "run", id, "error", err)
}
