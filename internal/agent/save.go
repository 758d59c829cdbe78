package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// A snapshot follows every cell while it takes less than cheapSnapshot. After a dearer one, cells go
// unsaved for snapshotPause times its cost, so that snapshots take a tenth of a busy agent's time.
const (
	cheapSnapshot = 100 * time.Millisecond
	snapshotPause = 9
)

// excuse lets a run's cells go unsaved for a while.
type excuse struct {
	session string
	until   time.Time
}

// saveAfterCell follows a cell's result. It must succeed only if the cell put the session to sleep.
func (s *session) saveAfterCell(ctx context.Context, overlap bool) error {
	earlier, known := s.excused.Get(s.row.ID)
	s.excused.Add(s.row.ID, excuse{s.run.Session, earlier.until}) // A stop may cut this one short.
	if s.sleep != nil {
		return s.fallAsleep(ctx)
	}
	if time.Now().Before(earlier.until) {
		return nil
	}
	// A save that is likely to be quick can share its time with Temporal's, as the next call waits for it.
	if overlap && known && earlier.until.IsZero() {
		s.saves.start(ctx, s.run.Session, s.saveOrWarn)
	} else {
		s.saveOrWarn(ctx)
	}
	return nil
}

// fallAsleep shows the session as yielded only once a kill could cost it nothing.
func (s *session) fallAsleep(ctx context.Context) error {
	if err := s.rest(ctx); err != nil || s.row.Status != api.StatusRunning { // A late attempt finds the turn over.
		return err
	}
	return s.setState(ctx, asleep(s.row.Step, s.sleep.Wait))
}

// catchUp takes the snapshot that the worker before this one may have died owing.
func (s *session) catchUp(ctx context.Context) {
	if s.BackgroundSaves && s.sleep == nil && !s.excused.Contains(s.row.ID) && s.bench.Lives(s.row.Kernel) {
		s.saveOrWarn(ctx)
	}
}

func (s *session) saveOrWarn(ctx context.Context) {
	began := time.Now()
	if _, err := s.save(ctx, false); err != nil && ctx.Err() == nil {
		s.Logger.Warn("could not save a snapshot", "session", s.run.Session, "error", err)
	}
	excused := excuse{session: s.run.Session}
	if cost := time.Since(began); cost > cheapSnapshot {
		excused.until = time.Now().Add(snapshotPause * cost)
	}
	s.excused.Add(s.row.ID, excused)
}

// SaveAll snapshots the sessions that have gone unsaved, for a worker that is stopping.
func (a *Agent) SaveAll(ctx context.Context) {
	var saving sync.WaitGroup
	for _, excuse := range a.excused.Values() {
		saving.Go(func() {
			row, err := a.Store.Session(ctx, excuse.session)
			var s *session
			if err == nil && !a.Workbench.Lives(row.Kernel) {
				return
			}
			if err == nil {
				s, err = a.load(ctx, Run{Session: row.Name, ID: row.Owner})
			}
			if err == nil {
				s.stopping = true
				_, err = s.save(ctx, false)
			}
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				a.Logger.Warn("could not save a snapshot before stopping", "session", excuse.session, "error", err)
			}
		})
	}
	saving.Wait()
}

// save brings the session's snapshot up to its last cell, and returns it. If the session rests, its
// kernel may then end. What the kernel or the workspace cannot give is no error: the old half stays,
// and the model is told what it lacks if it is ever restored.
func (s *session) save(ctx context.Context, rests bool) (store.Snapshot, error) {
	if rests {
		if err := s.endStrays(ctx); err != nil {
			return store.Snapshot{}, err
		}
		if s.sleep == nil || s.sleep.Every == 0 { // A condition may soon need its servers again.
			s.Toolbox.Release(s.run.Session)
		}
	}
	snapshot, err := s.snapshot(ctx)
	if s.row.Kernel == "" || err != nil && !errors.Is(err, store.ErrDamaged) {
		return snapshot, err
	}
	k, err := s.attach(ctx)
	if err != nil && !errors.Is(err, kernel.ErrGone) {
		return snapshot, err
	}
	next, err := s.capture(ctx, k, snapshot, s.newStage(s.storedBlobs(snapshot)), rests)
	if errors.Is(err, store.ErrDamaged) { // It leaned on a blob that is gone.
		next, err = s.capture(ctx, k, store.Snapshot{}, s.newStage(map[string]bool{}), rests)
	}
	if err != nil || k == nil || s.stopping && len(s.open) > 0 { // Saved, it could end just ahead of its next cell.
		return next, err
	}
	switch {
	case checkedBy(next.Variables.Execution, k) && next.Variables.Seq == s.last.Seq:
		return next, k.Saved(ctx, next.Variables.Execution, rests)
	case s.last.Kernel != k.ID():
		return next, k.Saved(ctx, "", rests) // It has run nothing.
	case next.Variables.Seq == s.last.Seq:
		return next, k.Saved(ctx, s.last.ID, rests)
	}
	return next, nil
}

// capture stores what has changed since the previous snapshot. The kernel is nil if it is gone.
func (s *session) capture(ctx context.Context, k *kernel.Kernel, previous store.Snapshot, blobs *stage, rests bool) (store.Snapshot, error) {
	next, changed := previous, false
	taken := func(what string, err error) bool {
		if err != nil && blobs.failure == nil && ctx.Err() == nil {
			s.Logger.Warn("could not save a session's "+what, "session", s.run.Session, "error", err)
		}
		changed = changed || err == nil
		return err == nil
	}
	if k != nil && s.last.Kernel == k.ID() && (s.checked || previous.Variables.Seq < s.last.Seq) {
		if saved, err := k.Snapshot(ctx, s.last.ID, blobs); taken("variables", err) {
			next.Variables = store.Variables{Execution: s.last.ID, Seq: s.last.Seq, Manifest: saved.Manifest, Blobs: saved.Blobs}
		}
	}
	// A process that a cell left running may have written since, so look again before a rest.
	if dir, current := s.bench.Workspace(s.row.ID, s.row.Kernel); current && (rests || previous.Workspace.Seq < s.last.Seq) {
		if saved, err := workspace.Save(ctx, dir, previous.Workspace, s.givenAfter(0), s.last.Seq, blobs); taken("files", err) {
			next.Workspace = saved
		}
	}
	if err := cmp.Or(blobs.failure, ctx.Err()); err != nil || !changed {
		return previous, err
	}
	if s.checked {
		if err := s.checkUnmoved(ctx); err != nil {
			return previous, err
		}
	}
	next.KeepEarlier = true // For forks.
	crashpoint.Pass(crashpoint.Staged, s.run.Session)
	if err := s.Store.SaveSnapshot(ctx, s.fence(), next, blobs.pending); err != nil {
		return previous, fenced(err)
	}
	crashpoint.Pass(crashpoint.SnapshotSaved, s.run.Session)
	return next, nil
}

// snapshot returns the session's snapshot, which is empty if there is none.
func (s *session) snapshot(ctx context.Context) (store.Snapshot, error) {
	snapshot, err := s.Store.Snapshot(ctx, s.run.Session)
	if errors.Is(err, store.ErrNotFound) {
		return store.Snapshot{}, nil
	}
	return snapshot, err
}
