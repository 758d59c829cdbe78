package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// A snapshot follows every cell, as long as it takes less than quickSnapshot. After a slower one, cells go
// unsaved for pauseFactor times as long as it took, so that snapshots take a tenth of a busy agent's time.
const (
	quickSnapshot = 100 * time.Millisecond
	pauseFactor   = 9
)

// savePause says until when a session's cells may go unsaved. The time is zero if its last snapshot was quick.
type savePause struct {
	session string
	until   time.Time
}

// saveAfterCell follows a cell's result. A failure is an error only if the cell put the session to sleep.
func (s *session) saveAfterCell(ctx context.Context, inBackground bool) error {
	pause, known := s.savePauses.Get(s.row.ID)
	s.savePauses.Add(s.row.ID, savePause{s.run.Session, pause.until}) // SaveAll must find the session if this save is cut short.
	switch {
	case s.sleep != nil:
		return s.saveForSleep(ctx)
	case time.Now().Before(pause.until):
	case inBackground && known && pause.until.IsZero():
		// A quick save can run while Temporal takes the cell's result. The session's next activity waits for it.
		s.saves.start(ctx, s.run.Session, s.saveOrWarn)
	default:
		s.saveOrWarn(ctx)
	}
	return nil
}

func (s *session) saveForSleep(ctx context.Context) error {
	if err := s.checkCanSave(ctx); err != nil {
		return err
	}
	if s.row.Status != api.StatusRunning { // A late attempt must not change the status of a turn that is over.
		_, err := s.save(ctx, sleeps)
		return err
	}
	return s.yield(ctx, s.row.Step, s.sleep.Wait)
}

// saveForLastWorker takes the snapshot that the worker before this one may have been saving when it died.
func (s *session) saveForLastWorker(ctx context.Context) {
	if s.BackgroundSaves && s.sleep == nil && !s.savePauses.Contains(s.row.ID) && s.bench.Lives(s.row.Kernel) {
		s.saveOrWarn(ctx)
	}
}

// saveOrWarn saves a busy session, and sets its pause by how long that took.
func (s *session) saveOrWarn(ctx context.Context) {
	began := time.Now()
	if _, err := s.save(ctx, goesOn); err != nil && ctx.Err() == nil {
		s.Logger.Warn("could not save a snapshot", "session", s.run.Session, "error", err)
	}
	pause := savePause{session: s.run.Session}
	if took := time.Since(began); took > quickSnapshot {
		pause.until = time.Now().Add(pauseFactor * took)
	}
	s.savePauses.Add(s.row.ID, pause)
}

// SaveAll snapshots the sessions that have gone unsaved, for a worker that is stopping.
func (a *Agent) SaveAll(ctx context.Context) {
	var saving sync.WaitGroup
	for _, pause := range a.savePauses.Values() {
		saving.Go(func() {
			if err := a.saveBeforeStopping(ctx, pause.session); err != nil && !errors.Is(err, store.ErrNotFound) {
				a.Logger.Warn("could not save a snapshot before stopping", "session", pause.session, "error", err)
			}
		})
	}
	saving.Wait()
}

func (a *Agent) saveBeforeStopping(ctx context.Context, name string) error {
	row, err := a.Store.Session(ctx, name)
	if err != nil || !a.Workbench.Lives(row.Kernel) {
		return err
	}
	s, err := a.load(ctx, Run{Session: row.Name, ID: row.Owner})
	if err != nil {
		return err
	}
	_, err = s.save(ctx, changesWorker)
	return err
}

// afterSave says what a session does once it is saved.
type afterSave int

const (
	goesOn        afterSave = iota
	changesWorker           // It goes on with its turn, but this worker is stopping.
	sleeps
	endsTurn // Its jobs end too.
)

// idle reports whether the session's kernel may then end, and its connections be closed.
func (then afterSave) idle() bool { return then == sleeps || then == endsTurn }

// save brings the session's snapshot up to its last cell, and returns it. It is no error if the kernel or the
// workspace cannot be saved: that half of the snapshot stays as it was, and a restore tells the model what it lacks.
func (s *session) save(ctx context.Context, then afterSave) (store.Snapshot, error) {
	if then.idle() {
		if err := s.killUnusedKernels(ctx); err != nil {
			return store.Snapshot{}, err
		}
		if s.sleep == nil || s.sleep.Every == 0 { // A condition may soon need its servers again.
			s.Toolbox.Release(s.run.Session)
		}
	}
	if then == endsTurn {
		if err := s.recordConnections(ctx); err != nil {
			return store.Snapshot{}, err
		}
	}
	previous, err := s.snapshot(ctx)
	if s.row.Kernel == "" || err != nil && !errors.Is(err, store.ErrDamaged) {
		return previous, err
	}
	k, err := s.attach(ctx)
	if err != nil && !errors.Is(err, kernel.ErrGone) {
		return previous, err
	}
	if k != nil && then.idle() && s.last.Kernel == k.ID() {
		if err := s.acknowledge(ctx, k, then); err != nil {
			return previous, err
		}
	}
	given, origin, err := s.given(ctx)
	if err != nil {
		return previous, err
	}
	next, err := s.capture(ctx, k, previous, given, s.storedBlobs(previous, origin), then)
	if errors.Is(err, store.ErrDamaged) { // The store has lost a blob that the snapshot meant to reuse.
		next, err = s.capture(ctx, k, store.Snapshot{}, given, map[string]bool{}, then)
	}
	if err != nil || k == nil {
		return next, err
	}
	return next, s.tellSaved(ctx, k, next.Variables, then)
}

// recordConnections commits the hosts that jobs and conditions have tried since the last cell, as no other cell may
// come. The commit is named for what it holds, so a retry or a later turn with no cell does not repeat it.
func (s *session) recordConnections(ctx context.Context) error {
	notice := store.Notice{Notes: []string{}} // In JSON, every notice has the list.
	for _, c := range s.bench.UnreportedConnections(s.row.ID) {
		notice.Connections = append(notice.Connections, store.Connection(c))
	}
	if len(notice.Connections) == 0 {
		return nil
	}
	id := job.DerivedID("not", s.last.ID, fmt.Sprint(notice.Connections))
	_, err := s.commit(ctx, store.Commit{Op: id, Events: []store.Event{{ID: id, At: s.Now(), Body: notice}}})
	return err
}

// acknowledge tells the kernel of an idle session that its last cell is recorded. The attempt that recorded it may have
// died before it said so, with no retry after it. A kernel whose Python has died would then keep that outcome for a day.
func (s *session) acknowledge(ctx context.Context, k *kernel.Kernel, then afterSave) error {
	if then == endsTurn {
		return k.Release(ctx, s.last.ID)
	}
	return k.Ack(ctx, s.last.ID)
}

// tellSaved lets the kernel hibernate, if the snapshot has all that it has run.
func (s *session) tellSaved(ctx context.Context, k *kernel.Kernel, saved store.Variables, then afterSave) error {
	switch {
	case then == changesWorker && len(s.open) > 0: // The kernel could end just ahead of its next cell.
		return nil
	case then == endsTurn && s.last.Kernel == k.ID() && saved.Seq == s.last.Seq: // A released kernel keeps no check that came after it.
		return k.Saved(ctx, s.last.ID, true)
	case isCheckIn(saved.Execution, k) && saved.Seq == s.last.Seq:
		return k.Saved(ctx, saved.Execution, then.idle())
	case s.last.Kernel != k.ID(): // The kernel has run nothing.
		return k.Saved(ctx, "", then.idle())
	case saved.Seq == s.last.Seq:
		return k.Saved(ctx, s.last.ID, then.idle())
	}
	return nil
}

// capture stores what has changed since the previous snapshot, and reuses the stored blobs. The kernel is nil if it is gone.
func (s *session) capture(ctx context.Context, k *kernel.Kernel, previous store.Snapshot, given workspace.Given, stored map[string]bool, then afterSave) (store.Snapshot, error) {
	blobs := &snapshotBlobs{session: s, stored: stored}
	warn := func(what string, err error) {
		if blobs.storeErr == nil && ctx.Err() == nil {
			s.Logger.Warn("could not save a session's "+what, "session", s.run.Session, "error", err)
		}
	}
	next := previous
	changed := false
	if k != nil && s.last.Kernel == k.ID() && (s.afterCheck || previous.Variables.Seq < s.last.Seq) {
		if saved, err := k.Snapshot(ctx, s.last.ID, blobs); err != nil {
			warn("variables", err)
		} else {
			next.Variables = store.Variables{Execution: s.last.ID, Seq: s.last.Seq, Manifest: saved.Manifest, Blobs: saved.Blobs}
			changed = true
		}
	}
	// A process that a cell left running may have written since, so an idle session's files are looked at again.
	if dir, current := s.bench.Workspace(s.row.ID, s.row.Kernel); current && (then.idle() || s.afterCheck || previous.Workspace.Seq < s.last.Seq) {
		if saved, err := workspace.Save(ctx, dir, previous.Workspace, given, s.last.Seq, blobs); err != nil {
			warn("files", err)
		} else {
			next.Workspace = saved
			changed = true
		}
	}
	if err := cmp.Or(blobs.storeErr, ctx.Err()); err != nil || !changed {
		return previous, err
	}
	if s.afterCheck {
		if err := s.checkUnmoved(ctx); err != nil {
			return previous, err
		}
	}
	next.KeepEarlier = true // A fork may start from an earlier snapshot.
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

// storedBlobs returns the hashes of a snapshot's blobs, and of those of the folder and the files that were handed in.
func (s *session) storedBlobs(snapshot store.Snapshot, folder store.Workspace) map[string]bool {
	snapshot.Workspace.Files = slices.Concat(snapshot.Workspace.Files, s.handedInAfter(0))
	stored := snapshot.Blobs()
	maps.Copy(stored, store.Snapshot{Workspace: folder}.Blobs())
	return stored
}

// maxPendingBytes is how much of a snapshot a worker holds in memory, and writes in one transaction.
const maxPendingBytes = 4 << 20

// snapshotBlobs carries the blobs of one snapshot to the store, or back. The blobs of a small snapshot are all still
// pending when it is saved, so it takes a single commit.
type snapshotBlobs struct {
	*session
	// stored has the hashes of the blobs that need not be written. It may be nil if nothing will be.
	stored       map[string]bool
	pending      [][]byte
	pendingBytes int
	// storeErr is the store's own error. Unlike a kernel's or a workspace's, it is worth a retry.
	storeErr error
}

// Has reports whether the store is known to hold a sound copy of the blob.
func (b *snapshotBlobs) Has(hash string) bool {
	_, damaged := b.damagedBlobs.Load(hash)
	return b.stored[hash] && !damaged
}

// Put queues a blob for the store.
func (b *snapshotBlobs) Put(ctx context.Context, data []byte) (string, error) {
	hash := store.BlobHash(data)
	if b.Has(hash) {
		return hash, nil
	}
	b.stored[hash] = true
	b.damagedBlobs.Delete(hash)
	b.pending = append(b.pending, data)
	b.pendingBytes += len(data)
	if b.pendingBytes >= maxPendingBytes && b.storeErr == nil {
		b.storeErr = fenced(b.Store.StageBlobs(ctx, b.fence(), b.pending))
		b.pending, b.pendingBytes = nil, 0
	}
	return hash, b.storeErr
}

// Get counts a damaged blob as missing, and has the next snapshot that needs it store it again.
func (b *snapshotBlobs) Get(ctx context.Context, hash string) ([]byte, error) {
	data, err := b.Store.Blob(ctx, b.run.Session, hash)
	switch {
	case err == nil && store.BlobHash(data) == hash:
		return data, nil
	case err == nil, errors.Is(err, store.ErrNotFound):
		b.damagedBlobs.Store(hash, true)
		return nil, fmt.Errorf("%w: %w", kernel.ErrNoBlob, store.ErrNotFound)
	}
	b.storeErr = err
	return nil, err
}

// backgroundSaves holds the saves that go on after their activity has returned, at most one for each session.
type backgroundSaves struct {
	bySession sync.Map // of *backgroundSave
}

type backgroundSave struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// start runs save in the background, or here and now if the session has one under way.
func (b *backgroundSaves) start(ctx context.Context, session string, save func(context.Context)) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	next := &backgroundSave{cancel, make(chan struct{})}
	if _, underWay := b.bySession.LoadOrStore(session, next); underWay {
		cancel()
		save(ctx)
		return
	}
	go func() {
		defer close(next.done)
		defer b.bySession.Delete(session)
		defer cancel()
		save(detached)
	}()
}

// await returns once the session has no save under way. If ctx ends first, so does the save.
func (b *backgroundSaves) await(ctx context.Context, session string) {
	if found, ok := b.bySession.Load(session); ok {
		save := found.(*backgroundSave)
		defer context.AfterFunc(ctx, save.cancel)()
		<-save.done
	}
}
