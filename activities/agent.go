package activities

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/agent/lease"
)

// Agent holds the activities of an agent's turn. Each may be retried any number of times.
type Agent struct {
	agent func() *agent.Agent
	// Indexed says that turns may upsert dormouse's search attributes. Set it before the worker starts.
	Indexed bool
}

// NewAgent returns the activities that do an agent's work. Each asks for the latest agent as it begins.
func NewAgent(latest func() *agent.Agent) *Agent { return &Agent{agent: latest} }

// Open takes the session over. It is a local activity.
func (a *Agent) Open(ctx context.Context, in agent.OpenInput) (agent.OpenResult, error) {
	if err := checkOpen(ctx, agent.ErrSuperseded); err != nil {
		return agent.OpenResult{}, err
	}
	result, err := local(ctx, inRun(a.agent().Open), in)
	result.Indexed = a.Indexed
	return result, err
}

// Deliver stores prompts and wakes. It is a local activity.
func (a *Agent) Deliver(ctx context.Context, in agent.DeliverInput) (agent.DeliverResult, error) {
	return local(ctx, inRun(a.agent().Deliver), in)
}

// Generate asks the model for one response.
func (a *Agent) Generate(ctx context.Context, in agent.GenerateInput) (agent.GenerateResult, error) {
	return long(ctx, inRun(a.agent().Generate), in)
}

// Install installs the session's packages, ahead of a step that has a step_timeout.
func (a *Agent) Install(ctx context.Context, in struct{}) (struct{}, error) {
	return long(ctx, inRun(a.agent().Install), in)
}

// RunCell runs one cell, at most once however often it is retried.
func (a *Agent) RunCell(ctx context.Context, in agent.RunCellInput) (agent.RunCellResult, error) {
	return long(ctx, inRun(a.agent().RunCell), in)
}

// WatchJobs waits for the end of a job. Nothing waits for its cancellation, and it has nothing to finish, so it beats
// slowly and does not hold up a worker that is stopping.
func (a *Agent) WatchJobs(ctx context.Context, in struct{}) (struct{}, error) {
	ctx, stop := heartbeat(ctx, func() time.Duration { return slowHeartbeat })
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-activity.GetWorkerStopChannel(ctx):
			cancel(errors.New("the worker is stopping"))
		case <-ctx.Done():
		}
	}()
	return local(ctx, inRun(a.agent().WatchJobs), in)
}

// Check calls the condition of a wait, and records the ends of jobs.
func (a *Agent) Check(ctx context.Context, in agent.CheckInput) (agent.CheckResult, error) {
	return long(ctx, inRun(a.agent().Check), in)
}

// Tend stops and saves the session's kernel, on the host that has it.
func (a *Agent) Tend(ctx context.Context, in agent.StopAndSaveInput) (struct{}, error) {
	return long(ctx, inRun(a.agent().StopAndSave), in)
}

// Children says where the session's children stand. It is a local activity.
func (a *Agent) Children(ctx context.Context, in agent.ChildrenInput) (agent.ChildrenResult, error) {
	return local(ctx, inRun(a.agent().Children), in)
}

// Settle records how the turn ended. It is a local activity.
func (a *Agent) Settle(ctx context.Context, in agent.SettleInput) (api.TurnResult, error) {
	if in.Status == api.StatusFailed { // A worker may run on with a turn that was terminated, and fail for that alone.
		if err := checkOpen(ctx, agent.ErrSuperseded); err != nil {
			return api.TurnResult{}, err
		}
	}
	return local(ctx, inRun(a.agent().Settle), in)
}

// WakeSessionInput is what [Agent.WakeSession] takes.
type WakeSessionInput struct {
	Session string        `json:"session"`
	Wake    api.Wake      `json:"wake"`
	Turn    api.TurnInput `json:"turn_input"`
}

// WakeSession stores a wake, tells the session's turn, and starts one if none is open. It is a local
// activity, and the wake's id makes it safe to retry.
func (a *Agent) WakeSession(ctx context.Context, in WakeSessionInput) (api.WakeResult, error) {
	box := inbox.Inbox{Store: a.agent().Store, Session: in.Session}
	in.Wake.Context = in.Turn.Context // It is for this wake alone, whether or not a turn is open.
	in.Turn.Context = ""
	message, _ := inbox.Of(in.Wake)
	if _, err := box.Put(ctx, message); err != nil {
		return api.WakeResult{}, err
	}
	options := client.StartWorkflowOptions{ID: in.Session, TaskQueue: activity.GetInfo(ctx).TaskQueue}
	_, err := activity.GetClient(ctx).SignalWithStartWorkflow(ctx, in.Session, api.SignalWake, in.Wake, options, api.WorkflowAgentTurn, in.Turn)
	if errors.As(err, new(*serviceerror.InvalidArgument)) || unsendable(err) {
		return api.WakeResult{}, cmp.Or(box.Withdraw(ctx, message), final("session: it cannot be a workflow's id: "+err.Error(), api.ErrorInvalidInput))
	}
	return api.WakeResult{WokeAt: time.Now().UTC()}, err
}

// inRun gives one of the agent's methods the workflow run that the activity belongs to.
func inRun[In, Result any](method func(context.Context, agent.Run, In) (Result, error)) func(context.Context, In) (Result, error) {
	return func(ctx context.Context, in In) (Result, error) { return method(ctx, runOf(ctx), in) }
}

// runOf asks Temporal rather than the input, which after a reset would name the run before it.
func runOf(ctx context.Context) agent.Run {
	info := activity.GetInfo(ctx)
	return agent.Run{Session: info.WorkflowExecution.ID, ID: info.WorkflowExecution.RunID, OnHostQueue: lease.IsHostQueue(info.TaskQueue)}
}
