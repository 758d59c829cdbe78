package engine

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	"go.temporal.io/server/common/log/tag"
)

// serverLog is the Temporal server's logger. It passes on errors only: the server's warnings are
// addressed to the operator of a cluster.
type serverLog struct {
	logger *slog.Logger
	muted  atomic.Bool
	fatal  chan error
}

func newServerLog(logger *slog.Logger) *serverLog {
	return &serverLog{logger: logger, fatal: make(chan error, 1)}
}

func (l *serverLog) mute() { l.muted.Store(true) }

// fail reports the first error that the engine cannot outlive.
func (l *serverLog) fail(err error) {
	if err == nil || l.muted.Load() {
		return
	}
	select {
	case l.fatal <- err:
	default:
	}
}

func (*serverLog) Debug(string, ...tag.Tag) {}
func (*serverLog) Info(string, ...tag.Tag)  {}
func (*serverLog) Warn(string, ...tag.Tag)  {}

func (l *serverLog) Error(msg string, tags ...tag.Tag) {
	// The server also counts it an error when a caller hangs up, as each stopping worker does.
	if l.muted.Load() || strings.Contains(cause(tags), context.Canceled.Error()) {
		return
	}
	attrs := make([]slog.Attr, len(tags))
	for i, t := range tags {
		attrs[i] = slog.Any(t.Key(), t.Value())
	}
	l.logger.LogAttrs(context.Background(), slog.LevelError, "temporal: "+msg, attrs...)
}

func (l *serverLog) DPanic(msg string, tags ...tag.Tag) { l.Error(msg, tags...) }
func (l *serverLog) Panic(msg string, tags ...tag.Tag)  { l.Fatal(msg, tags...) }

// Fatal must not return: its callers count on os.Exit. It parks the goroutine instead, and leaves
// the engine's owner to end the process in good order.
func (l *serverLog) Fatal(msg string, tags ...tag.Tag) {
	l.fail(fmt.Errorf("temporal: %s: %s", msg, cause(tags)))
	select {}
}

func cause(tags []tag.Tag) string {
	for _, t := range tags {
		if t.Key() == "error" {
			return fmt.Sprint(t.Value())
		}
	}
	return "no cause given"
}
