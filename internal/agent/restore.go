package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"syscall"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// restoreAttempts is how many kernels must die while they load a snapshot before it counts as unloadable. The
// next cell replaces such a snapshot, so to give up after one unrelated kill would lose it for good.
const restoreAttempts = 3

// startError is why a cell cannot start. The model is told of it, while any other error is retried.
type startError struct{ error }

func cannotStart(ctx context.Context, err error) bool {
	return errors.As(err, new(startError)) && ctx.Err() == nil
}

var errNeedsSandbox = errors.New("this session has run in the sandbox, and what it saved there must not be loaded outside one: " +
	"run the worker with --sandbox on, or start a new session")

// findKernel returns the kernel for the session's next cell: its own, or else a new one that has been given its
// snapshot. The notes say what did not come back. The caller must store them no later than it makes a new kernel the
// session's, since they cannot be worked out afterwards.
func (s *session) findKernel(ctx context.Context) (_ *kernel.Kernel, notes []string, _ error) {
	if s.row.Sandboxed && !s.bench.Confined() {
		return nil, nil, startError{errNeedsSandbox}
	}
	if err := s.checkPlacement(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.findEnvironment(ctx); err != nil {
		return nil, nil, startError{err}
	}
	if s.row.Kernel == "" {
		return s.restore(ctx)
	}
	k, err := s.attach(ctx)
	switch {
	case errors.Is(err, kernel.ErrGone):
		return s.restore(ctx)
	case err != nil:
		return nil, nil, startError{err}
	// It outlived a worker that had another build, sandbox or Python, or may have imported a version that is now replaced.
	// A change to the skills is not worth the end of a job.
	case k.Outdated(), len(s.changesFor(ctx, k, s.environment)) > 0, len(s.jobs.Running) == 0 && s.bench.SkillsChanged(k.ID()):
		if _, err := s.save(ctx, goesOn); err != nil {
			return nil, nil, err
		}
		if err := k.Kill(ctx); err != nil {
			return nil, nil, err
		}
		return s.restore(ctx)
	}
	if err := k.Use(s.environment); err != nil {
		return nil, nil, err
	}
	notes, err = s.addFiles(ctx, s.last.Seq)
	return k, notes, err
}

// attach returns the session's kernel. If its last cell was recorded as UNKNOWN while its host was paused, the kernel
// holds what the model was told is gone, and so attach kills it.
func (s *session) attach(ctx context.Context) (*kernel.Kernel, error) {
	k, err := s.bench.Attach(ctx, s.row.Kernel)
	if err == nil && s.last.Lost && s.last.Kernel == k.ID() {
		return nil, cmp.Or(k.Kill(ctx), kernel.ErrGone)
	}
	return k, err
}

// restore starts a kernel from the snapshot.
func (s *session) restore(ctx context.Context) (*kernel.Kernel, []string, error) {
	snapshot, err := s.snapshot(ctx)
	var notes []string
	if errors.Is(err, store.ErrDamaged) {
		notes = append(notes, "The session's snapshot is damaged, and could not be used.")
	} else if err != nil {
		return nil, nil, err
	}
	fileNotes, err := s.restoreFiles(ctx, snapshot.Workspace)
	if err != nil {
		return nil, nil, err
	}
	k, variableNotes, err := s.restoreVariables(ctx, snapshot.Variables)
	s.bench.Warm()
	return k, slices.Concat(notes, variableNotes, fileNotes), err
}

// restoreFiles replaces the workspace from the snapshot, unless this host was the last to work in it. It is then at
// least as new as the snapshot, and holds the effects of cells that nobody saw end.
func (s *session) restoreFiles(ctx context.Context, saved store.Workspace) (notes []string, _ error) {
	dir, current := s.bench.Workspace(s.row.ID, s.row.Kernel)
	if current || s.row.Kernel == "" {
		return s.addFiles(ctx, s.last.Seq)
	}
	lock := &s.workspaceLocks[crc32.ChecksumIEEE([]byte(s.row.ID))%uint32(len(s.workspaceLocks))]
	lock.Lock()
	defer lock.Unlock()
	if err := s.checkUnmoved(ctx); err != nil { // A late attempt must not replace what a later one works in.
		return nil, err
	}
	saved, err := workspace.Salvage(ctx, saved, &snapshotBlobs{session: s})
	if err != nil {
		return nil, err
	}
	// Later files are part of the restore. If they followed it, a crash could leave them out, and diff would call them deleted.
	later, notes, err := s.givenAfter(ctx, saved.Seq)
	if err != nil {
		return nil, err
	}
	saved.Files = slices.Concat(saved.Files, later)
	lost, err := workspace.Restore(ctx, dir, saved, &snapshotBlobs{session: s})
	if err != nil {
		return nil, err
	}
	lost = append(lost, saved.LeftOut...)
	if len(lost) > 0 {
		notes = append(notes, "The workspace was restored from a snapshot, and these files did not come back: "+list(lost)+".")
	}
	if cells := s.cellsAfter(saved.Seq); cells != "" {
		notes = append(notes, "The workspace was restored from a snapshot, without what these cells did to its files: "+cells+".")
	}
	return notes, nil
}

// givenAfter returns the folder's files and those that were handed in, as far as they came after an event.
func (s *session) givenAfter(ctx context.Context, seq int64) (_ []store.File, notes []string, _ error) {
	files, notes, err := s.folderAfter(ctx, seq)
	return slices.Concat(files, s.handedInAfter(seq)), notes, err
}

// addFiles writes into the workspace the files that were handed in after an event.
func (s *session) addFiles(ctx context.Context, after int64) (notes []string, _ error) {
	files, notes, err := s.givenAfter(ctx, after)
	if len(files) == 0 || err != nil {
		return notes, err
	}
	dir, _ := s.bench.Workspace(s.row.ID, s.row.Kernel)
	lost, err := workspace.Add(ctx, dir, files, &snapshotBlobs{session: s})
	if len(lost) > 0 {
		notes = append(notes, "These files could not be put in the workspace: "+list(lost)+".")
	}
	return notes, err
}

func (s *session) restoreVariables(ctx context.Context, saved store.Variables) (*kernel.Kernel, []string, error) {
	later := s.cellsAfter(saved.Seq)
	if saved.Seq == 0 {
		k, err := s.startKernel(ctx)
		if later == "" {
			return k, nil, err
		}
		return k, []string{"This cell ran in a new Python process, with no snapshot to start from. " +
			"The variables, imports and functions of these cells are gone: " + later + "."}, err
	}

	snapshot := kernel.Snapshot{Manifest: saved.Manifest, Blobs: saved.Blobs}
	var failed *kernel.SnapshotError
	for range restoreAttempts {
		k, notes, err := s.startFrom(ctx, snapshot)
		if errors.As(err, &failed) {
			continue
		}
		if later != "" {
			notes = append(notes, "This cell ran in a new Python process, restored from a snapshot. These cells ran after that snapshot, "+
				"so their changes to variables are gone, though their other effects stand: "+later+".")
		}
		return k, notes, err
	}
	k, err := s.startKernel(ctx)
	return k, []string{fmt.Sprintf("This cell ran in a new Python process, and the snapshot could not be loaded (%s). "+
		"All earlier variables are gone, among them: %s.", failed.Why, list(snapshot.Names()))}, err
}

// startFrom starts a kernel and loads a snapshot into it. It leaves no kernel behind if that fails.
func (s *session) startFrom(ctx context.Context, snapshot kernel.Snapshot) (*kernel.Kernel, []string, error) {
	k, err := s.startKernel(ctx)
	if err != nil {
		return nil, nil, err
	}
	notes, err := k.Restore(ctx, snapshot, &snapshotBlobs{session: s})
	if err != nil {
		return nil, nil, cmp.Or(k.Kill(context.WithoutCancel(ctx)), err)
	}
	return k, notes, nil
}

// startKernel starts an empty kernel. Until its first cell comes, it counts as saved, so that it may be ended to make
// room after the minute for which an attach keeps it. Otherwise the unused kernels of dead workers could fill the cap.
func (s *session) startKernel(ctx context.Context) (*kernel.Kernel, error) {
	k, err := s.bench.Start(ctx, s.row.ID)
	switch {
	case errors.Is(err, kernel.ErrFull), errors.Is(err, syscall.ENOSPC):
		return nil, err
	case err != nil:
		return nil, startError{err}
	}
	if err := cmp.Or(k.Use(s.environment), k.Saved(ctx, "", false)); err != nil {
		return nil, err
	}
	_, err = s.bench.Attach(ctx, k.ID())
	return k, err
}

// killUnusedKernels kills the kernels that were started for an idle session, but that the ledger never came to name:
// their worker died first, or lost a race.
func (s *session) killUnusedKernels(ctx context.Context) error {
	kernels, err := s.bench.Kernels(s.row.ID)
	unused := slices.DeleteFunc(kernels, func(k *kernel.Kernel) bool { return k.ID() == s.row.Kernel })
	if err != nil || len(unused) == 0 || len(s.open) > 0 {
		return err
	}
	err = s.checkUnmoved(ctx)
	if errors.Is(err, store.ErrConflict) { // One of them may have been started for a cell that is yet to run.
		return nil
	} else if err != nil {
		return err
	}
	for _, k := range unused {
		s.killUnused(ctx, s.run.Session, k)
	}
	return nil
}

// killUnused kills a kernel that will get no more cells.
func (a *Agent) killUnused(ctx context.Context, session string, k *kernel.Kernel) {
	if err := k.Kill(context.WithoutCancel(ctx)); err != nil {
		a.Logger.Warn("an unused kernel did not end", "session", session, "error", err)
	}
}
