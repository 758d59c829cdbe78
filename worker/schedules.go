package worker

import (
	"context"
	"log/slog"
	"time"

	"github.com/dormouse/dormouse/starter"
)

const (
	// refreshInterval is how soon a running worker's schedules follow an update of the machine's time zones.
	refreshInterval   = 24 * time.Hour
	firstRefreshRetry = 2 * time.Second
)

// refreshSchedules returns a job that keeps the calendars of a task queue's schedules up to date.
func refreshSchedules(c *starter.Client, logger *slog.Logger) func(context.Context) {
	return func(ctx context.Context) {
		for retry := firstRefreshRetry; ; {
			waiting, err := c.RefreshSchedules(ctx)
			if err != nil && ctx.Err() == nil {
				logger.Warn("could not bring the schedules' calendars up to date", "error", err)
			}
			pause := refreshInterval
			if waiting > 0 || err != nil {
				pause, retry = retry, min(2*retry, refreshInterval)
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
}
