package worker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/temporal/visibility"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/starter"
)

const (
	// How often a worker asks the store whether a chain is pending.
	idlePoll = 500 * time.Millisecond
	busyPoll = 100 * time.Millisecond
	// reminderInterval is how often a scheduler hears of a backlog that has not changed. That makes
	// up for a lost signal, and lets it see that a run was terminated.
	reminderInterval = 5 * time.Second

	// refreshInterval is how soon a running worker's schedules follow an update of the machine's time zones.
	refreshInterval   = 24 * time.Hour
	firstRefreshRetry = 2 * time.Second
)

// backlogWatcher keeps a scheduler running, and signals it while chains are pending. Other programs write
// those straight into the store, so somebody has to poll, and a worker can do so without adding to
// any history.
type backlogWatcher struct {
	client client.Client
	runner *chain.Runner
	queue  string
	logger *slog.Logger

	// signalled is the backlog that a scheduler last heard of, at signalledAt.
	signalled   string
	signalledAt time.Time
}

func (w *backlogWatcher) watch(ctx context.Context) {
	var warned string
	for pause := idlePoll; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		backlog, err := w.look(ctx)
		pause = idlePoll
		if backlog.Pending {
			pause = busyPoll
		}
		if err != nil && ctx.Err() == nil && err.Error() != warned {
			warned = err.Error()
			w.logger.Warn("could not look for pending chains", "error", err)
		}
	}
}

// look signals a scheduler if the backlog has changed, or a reminder is due. The first look always does, and so starts one.
func (w *backlogWatcher) look(ctx context.Context) (chain.Backlog, error) {
	backlog, err := w.runner.Backlog(ctx)
	if err != nil {
		return chain.Backlog{}, err
	}
	due := backlog.Pending && backlog.State != w.signalled || (backlog.Pending || backlog.Claimed) && time.Since(w.signalledAt) > reminderInterval
	if due || w.signalledAt.IsZero() {
		if err := w.signal(ctx); err != nil {
			return chain.Backlog{}, err
		}
		w.signalledAt = time.Now()
	}
	w.signalled = backlog.State
	return backlog, nil
}

// signal tells a scheduler to look. It prefers one that a user has started on the task queue, whose limits then hold.
func (w *backlogWatcher) signal(ctx context.Context) error {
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

// refreshSchedules keeps the calendars of the task queue's schedules up to date.
func (w *Worker) refreshSchedules(ctx context.Context) {
	c := starter.New(w.client, w.store, starter.Options{TaskQueue: w.config.TaskQueue})
	for retry := firstRefreshRetry; ; {
		waiting, err := c.RefreshSchedules(ctx)
		if err != nil && ctx.Err() == nil {
			w.config.Logger.Warn("could not bring the schedules' calendars up to date", "error", err)
		}
		pause := refreshInterval
		if waiting > 0 || err != nil {
			pause = retry
			retry = min(2*retry, refreshInterval)
		} else {
			retry = firstRefreshRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// inBackground runs jobs until stop is called, which waits for them.
func inBackground(jobs ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
