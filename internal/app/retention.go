package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/retention"
)

// rejoinWait is how long a restarted engine gives the workers that had joined it to come back.
const rejoinWait = 5 * time.Second

// Deleter returns what deletes sessions and runs, through a connection.
func (a *App) Deleter(c *Conn) retention.Deleter {
	return retention.Deleter{Store: c.Store, Temporal: c.Temporal, Namespace: c.Namespace, DataDir: a.Settings.DataDir, Embedded: a.embedded()}
}

// HasHistories reports whether an engine has ever run on the data folder.
func (a *App) HasHistories() bool {
	_, err := os.Stat(filepath.Join(a.Settings.DataDir, backup.TemporalFile))
	return err == nil
}

// ReachHistories returns a new connection if an engine is needed to delete histories, and can start.
// Otherwise it returns c, since what has ended can be removed without one.
func (a *App) ReachHistories(ctx context.Context, c *Conn) *Conn {
	if c.Temporal != nil || !a.HasHistories() {
		return c
	}
	started, err := a.Connect(ctx)
	if err != nil {
		a.Warnf("its histories stay until Temporal's retention ends, as no engine started: %v", err)
		return c
	}
	return started
}

// CheckNoOutsideWorker refuses to delete through the embedded engine what a worker of another Temporal
// may be using. It starts no engine.
func (a *App) CheckNoOutsideWorker(ctx context.Context) error {
	if !a.embedded() {
		return nil
	}
	c, err := a.Look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return a.guardStore(ctx, c, 0)
}

// guardStore fails if a worker of an outside Temporal uses the store, and still does after the wait.
func (a *App) guardStore(ctx context.Context, c *Conn, wait time.Duration) error {
	for deadline := time.Now().Add(wait); ; time.Sleep(100 * time.Millisecond) {
		err := a.Deleter(c).CheckWorkers(ctx)
		if !errors.Is(err, retention.ErrOutsideWorker) {
			return err
		}
		if !time.Now().Before(deadline) {
			return Invalidf("a worker of an outside Temporal uses %s, or did a few seconds ago: name that Temporal with --address", c.Location)
		}
	}
}

// startRetention ties the data folder to the store, which must come before the worker's first cell.
// With --retention or --transcript-retention it then prunes now and then, until the process ends.
func (p *process) startRetention(ctx context.Context) error {
	if err := p.Deleter(p.conn).RegisterStore(ctx); err != nil {
		return fmt.Errorf("note the store in the data folder: %w", err)
	}
	if age := p.Settings.TranscriptRetention; age > 0 {
		p.pruneRepeatedly(ctx, age, func(ctx context.Context, policy retention.Policy) (string, error) {
			_, err := p.Deleter(p.conn).PruneTranscripts(ctx, policy)
			return "", err
		})
	}
	if p.Settings.Retention == 0 {
		return nil
	}
	if err := p.guardStore(ctx, p.conn, rejoinWait); err != nil {
		return fmt.Errorf("%s: %w", p.Settings.Source("retention"), err)
	}
	p.pruneRepeatedly(ctx, p.Settings.Retention, func(ctx context.Context, policy retention.Policy) (string, error) {
		report, err := p.Deleter(p.conn).Prune(ctx, policy)
		return report.Note, err
	})
	return nil
}

// pruneRepeatedly calls prune in the background, until the process ends, and logs each new note that it returns.
func (p *process) pruneRepeatedly(ctx context.Context, age time.Duration, prune func(context.Context, retention.Policy) (note string, _ error)) {
	ctx, cancel := context.WithCancel(ctx)
	var pruning sync.WaitGroup
	pruning.Go(func() {
		every := min(max(age/4, time.Second), time.Hour)
		var lastNote string
		for pause := min(every, 10*time.Second); ; pause = every { // The first comes soon, as a background engine may not live long.
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			note, err := prune(ctx, retention.Policy{OlderThan: age, Now: time.Now()})
			if err != nil && ctx.Err() == nil {
				p.Logger.Warn("could not prune, and will try again", "error", err)
			} else if note != "" && note != lastNote {
				lastNote = note
				p.Logger.Warn(note)
			}
		}
	})
	p.cleanups.addFunc(func() {
		cancel()
		pruning.Wait()
	})
}

// PruneTranscripts is [retention.Deleter.PruneTranscripts] for a command. It starts no engine.
func (a *App) PruneTranscripts(ctx context.Context, policy retention.Policy, sessions ...string) (report retention.TranscriptReport, err error) {
	err = a.WithDiskReserve(func() error {
		c, err := a.Look(ctx)
		if err != nil {
			return err
		}
		defer c.Close()
		report, err = a.Deleter(c).PruneTranscripts(ctx, policy, sessions...)
		if err != nil || len(report.Transcripts) == 0 || policy.DryRun {
			return err
		}
		return backend.Vacuum(ctx, c.Store)
	})
	return report, err
}
