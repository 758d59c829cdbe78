package worker

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/starter"
)

const (
	// refreshInterval is how soon a running worker's schedules follow an update of the machine's time zones.
	refreshInterval   = 24 * time.Hour
	firstRefreshRetry = 2 * time.Second
)

// refreshSchedules keeps the calendars of the task queue's schedules up to date.
func (w *Worker) refreshSchedules(ctx context.Context) {
	c := starter.New(w.client, w.followUps.Store, starter.Options{TaskQueue: w.followUps.Queue})
	for retry := firstRefreshRetry; ; {
		waiting, err := c.RefreshSchedules(ctx)
		if err != nil && ctx.Err() == nil {
			w.followUps.Logger.Warn("could not bring the schedules' calendars up to date", "error", err)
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
