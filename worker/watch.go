package worker

import (
	"context"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/temporal/visibility"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

const (
	// How often a worker asks the store whether a chain is pending.
	idlePoll = 500 * time.Millisecond
	busyPoll = 100 * time.Millisecond
	// reminderInterval is how often a scheduler hears of a backlog that has not changed. That makes
	// up for a lost signal, and lets it see that a run was terminated.
	reminderInterval = 5 * time.Second
)

// watcher keeps a scheduler running, and signals it while chains are pending. Other programs write
// those straight into the store, so somebody has to poll, and a worker can do so without adding to
// any history.
type watcher struct {
	client client.Client
	runner *chain.Runner
	queue  string
	logger *slog.Logger

	// told is the backlog that a scheduler last heard of, at toldAt.
	told   string
	toldAt time.Time
}

func (w *watcher) watch(ctx context.Context) {
	var warned string
	for pause := idlePoll; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		backlog, err := w.look(ctx)
		if pause = idlePoll; backlog.Pending {
			pause = busyPoll
		}
		if err != nil && ctx.Err() == nil && err.Error() != warned {
			warned = err.Error()
			w.logger.Warn("could not look for pending chains", "error", err)
		}
	}
}

// look signals a scheduler if there is news. The first look always does, and so starts one.
func (w *watcher) look(ctx context.Context) (chain.Backlog, error) {
	backlog, err := w.runner.Backlog(ctx)
	if err != nil {
		return chain.Backlog{}, err
	}
	due := backlog.Pending && backlog.State != w.told || (backlog.Pending || backlog.Claimed) && time.Since(w.toldAt) > reminderInterval
	if due || w.toldAt.IsZero() {
		if err := w.signal(ctx); err != nil {
			return chain.Backlog{}, err
		}
		w.toldAt = time.Now()
	}
	w.told = backlog.State
	return backlog, nil
}

// signal prefers a scheduler that a user has started on the task queue, whose limits then hold.
func (w *watcher) signal(ctx context.Context) error {
	own := "scheduler/" + w.queue
	schedulers := visibility.Query{
		Attribute: visibility.TaskQueue, Text: w.queue, And: "WorkflowType = '" + api.WorkflowScheduler + "' AND ExecutionStatus = 'Running'",
	}
	for other, err := range visibility.List(ctx, w.client, schedulers) {
		if err != nil {
			return err
		}
		// The list lags, and may name one that has ended.
		if id := other.GetExecution().GetWorkflowId(); id != own && w.client.SignalWorkflow(ctx, id, "", wire.SignalDispatch, nil) == nil {
			return nil
		}
	}
	options := client.StartWorkflowOptions{TaskQueue: w.queue, StaticSummary: "Starts pending chains"}
	_, err := w.client.SignalWithStartWorkflow(ctx, own, wire.SignalDispatch, nil, options, api.WorkflowScheduler, api.SchedulerInput{})
	return err
}
