package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// restoreAttempts is how many kernels must die loading a snapshot before it takes the blame. The
// next cell replaces it, so giving up on one that met a stray kill would lose it for good.
const restoreAttempts = 3

// startError is why a cell cannot start. The model is told; any other error is retried.
type startError struct{ error }

var errNeedsSandbox = errors.New("this session has run in the sandbox, and what it saved there must not be loaded outside one: " +
	"run the worker with --sandbox on, or start a new session")

// findKernel returns the kernel for the session's next cell: its own, or else a new one that has
// been given its snapshot. The notes say what the model must know of the change.
func (s *session) findKernel(ctx context.Context) (_ *kernel.Kernel, notes []string, _ error) {
	if s.row.Sandboxed && !s.bench.Confined() {
		return nil, nil, startError{errNeedsSandbox}
	}
	if err := s.place(ctx); err != nil {
		return nil, nil, err
	}
	if s.row.Kernel == "" {
		return s.revive(ctx)
	}
	k, err := s.attach(ctx)
	switch {
	case errors.Is(err, kernel.ErrGone):
		return s.revive(ctx)
	case err != nil:
		return nil, nil, startError{err}
	case k.Outdated(): // It outlived a worker that had another sandbox or Python.
		if _, err := s.save(ctx, false); err != nil {
			return nil, nil, err
		}
		if err := k.Kill(ctx); err != nil {
			return nil, nil, err
		}
		return s.revive(ctx)
	}
	notes, err = s.addFiles(ctx, s.last.Seq)
	return k, notes, err
}

// revive starts a kernel from the snapshot.
func (s *session) revive(ctx context.Context) (*kernel.Kernel, []string, error) {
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
	return k, append(append(notes, variableNotes...), fileNotes...), err
}

// restoreFiles leaves a workspace that this host last worked in as it is: it is at least as new as
// the snapshot, and holds the effects of cells that nobody saw end.
func (s *session) restoreFiles(ctx context.Context, saved store.Workspace) (notes []string, _ error) {
	dir, current := s.bench.Workspace(s.row.ID, s.row.Kernel)
	if current || s.row.Kernel == "" {
		return s.addFiles(ctx, s.last.Seq)
	}
	lock := &s.restoring[crc32.ChecksumIEEE([]byte(s.row.ID))%uint32(len(s.restoring))]
	lock.Lock()
	defer lock.Unlock()
	if err := s.checkUnmoved(ctx); err != nil { // A late attempt must not replace what a later one works in.
		return nil, err
	}
	lost, err := workspace.Restore(ctx, dir, saved, s.newStage(nil))
	if err != nil {
		return nil, err
	}
	if lost = append(lost, saved.LeftOut...); len(lost) > 0 {
		notes = append(notes, "The workspace was restored from a snapshot, and these files did not come back: "+list(lost)+".")
	}
	if later := s.cellsAfter(saved.Seq); later != "" {
		notes = append(notes, "The workspace was restored from a snapshot, without what these cells did to its files: "+later+".")
	}
	added, err := s.addFiles(ctx, saved.Seq)
	return append(notes, added...), err
}

// addFiles writes the files that were handed in after an event.
func (s *session) addFiles(ctx context.Context, after int64) (notes []string, _ error) {
	files := s.givenAfter(after)
	if len(files) == 0 {
		return nil, nil
	}
	dir, _ := s.bench.Workspace(s.row.ID, s.row.Kernel)
	lost, err := workspace.Add(ctx, dir, files, s.newStage(nil))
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

// startFrom leaves no kernel behind if it fails.
func (s *session) startFrom(ctx context.Context, snapshot kernel.Snapshot) (*kernel.Kernel, []string, error) {
	k, err := s.startKernel(ctx)
	if err != nil {
		return nil, nil, err
	}
	notes, err := k.Restore(ctx, snapshot, s.newStage(nil))
	if err != nil {
		return nil, nil, cmp.Or(k.Kill(context.WithoutCancel(ctx)), err)
	}
	return k, notes, nil
}

func (s *session) startKernel(ctx context.Context) (*kernel.Kernel, error) {
	k, err := s.bench.Start(ctx, s.row.ID)
	switch {
	case err == nil:
		return k, s.giveWayIfStray(ctx, k)
	case errors.Is(err, kernel.ErrFull), errors.Is(err, syscall.ENOSPC):
		return nil, err
	}
	return nil, startError{err}
}

// cellsAfter names the cells that ran, or may have, after an event. It is empty if none did.
func (t *transcript) cellsAfter(seq int64) string {
	var cells []string
	if t.forgotten > seq {
		cells = append(cells, "some earlier ones")
	}
	for _, cell := range t.recent {
		if cell.sent && cell.seq > seq {
			cells = append(cells, fmt.Sprintf("step %d `%s`", cell.Step, cell.Code))
		}
	}
	return strings.Join(cells, "; ")
}
