package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// spareLife is how long a spare waits for a session. After that, sleeping agents cost no
	// Python process at all, and the next one to wake starts a spare while its model thinks.
	spareLife = 15 * time.Second
	// roomPoll is how often a Start that is waiting for room looks for some.
	roomPoll = 20 * time.Millisecond
	// roomTimeout is how long it looks. Its caller may hold what the busy kernels need to go on.
	roomTimeout = 20 * time.Second
)

// ErrFull means that every kernel that the cap and the memory allow is busy with a cell or a job, or holds what has not been saved.
var ErrFull = errors.New("all kernels are busy with cells or jobs: the cell waits for one, unless --max-kernels is raised or memory is freed")

// pool keeps the spare kernel, and the count of kernels within its cap.
type pool struct {
	// admission lets one Start at a time count the kernels and add one.
	admission chan struct{}
	// starting counts the Starts that have been admitted and have not ended.
	starting atomic.Int64

	mu sync.Mutex
	// spare delivers the kernel that is launched ahead of need, or nil if that failed.
	spare  chan *Kernel
	expiry *time.Timer
	// background counts the goroutines that launch a spare or install cloudpickle.
	background sync.WaitGroup
}

// Warm sees to it that a spare kernel is ready or on its way, so that the next Start need not wait
// for Python. It returns at once. A spare that nobody takes ends by itself.
func (w *Workbench) Warm() {
	p := &w.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.retired.Load() {
		return
	}
	if p.expiry == nil {
		p.expiry = time.AfterFunc(spareLife, w.dropSpare)
	}
	p.expiry.Reset(spareLife)
	if p.spare == nil {
		spare := make(chan *Kernel, 1)
		p.spare = spare
		p.background.Go(func() {
			k, _ := w.launchKernel(w.closed) // Start meets the same error, and reports it.
			spare <- k
		})
	}
}

// takeSpare waits for the spare, if there is one.
func (w *Workbench) takeSpare() *Kernel {
	w.pool.mu.Lock()
	spare := w.pool.spare
	w.pool.spare = nil
	w.pool.mu.Unlock()
	if spare == nil {
		return nil
	}
	return <-spare
}

func (w *Workbench) dropSpare() {
	if k := w.takeSpare(); k != nil {
		w.discard(context.Background(), k)
	}
}

func (w *Workbench) discard(ctx context.Context, k *Kernel) {
	if err := k.Kill(context.WithoutCancel(ctx)); err != nil {
		w.config.Logger.WarnContext(ctx, "unused kernel did not end", "error", err)
	}
}

// admit waits until there is room for another kernel, and ends the least recently used of those
// that are saved if that makes it. The caller calls done once its kernel is bound, or has failed.
func (w *Workbench) admit(ctx context.Context) (done func(), _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, roomTimeout, ErrFull)
	defer cancel()
	select {
	case w.pool.admission <- struct{}{}:
		defer func() { <-w.pool.admission }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		starting := int(w.pool.starting.Load()) // First, so that none slips between the two counts.
		bound, err := w.bound()
		if err != nil {
			return nil, err
		}
		if w.room(len(bound), starting) > 0 {
			w.pool.starting.Add(1)
			return func() { w.pool.starting.Add(-1) }, nil
		}
		if slices.ContainsFunc(bound, func(k *Kernel) bool { return k.retire(ctx) }) {
			continue
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(roomPoll):
		}
	}
}

// Lives reports whether a kernel is there, without attaching to it.
func (w *Workbench) Lives(kernelID string) bool {
	_, alive, _ := w.layout.kernel(kernelID).supervisor()
	return alive
}

// bound returns the data folder's live kernels that have a workspace, least recently used first.
func (w *Workbench) bound() ([]*Kernel, error) {
	ids, err := w.ids()
	var bound []*Kernel
	for _, id := range ids {
		if w.Lives(id) && w.layout.kernel(id).workspace() != "" {
			bound = append(bound, w.kernel(id))
		}
	}
	slices.SortFunc(bound, func(a, b *Kernel) int { return cmp.Compare(a.used.Load(), b.used.Load()) })
	return bound, err
}

func (w *Workbench) ids() (ids []string, _ error) {
	entries, err := os.ReadDir(w.layout.live())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("list kernels: %w", err)
	}
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids, nil
}

// Hibernate ends every kernel of the data folder that can end with nothing lost. One that is
// running a cell or a job, or holds what has not been saved, is left for the next worker.
func (w *Workbench) Hibernate(ctx context.Context) error {
	return w.each(func(k *Kernel) error {
		if k.folder.workspace() == "" {
			return k.Kill(ctx)
		}
		k.retire(ctx)
		return nil
	})
}

// Saved tells the kernel that all it has done, up to and including the cell, is in a snapshot. Until
// it is attached again, it may be ended to make room. If the session rests, the kernel also ends by
// itself after Config.Grace.
func (k *Kernel) Saved(ctx context.Context, cellID string, rests bool) error {
	req := request{Op: "saved", Cell: cellID}
	if rests {
		req.Grace = new(k.bench.config.Grace.Seconds())
	}
	return k.tell(ctx, req)
}

// Expect keeps a kernel from hibernating until a cell, or its Interrupt, has come, or Config.IdleTimeout
// has passed. For a cell that the kernel has seen, it is only an Attach. A kernel that is gone is no error.
func (w *Workbench) Expect(ctx context.Context, kernelID, cellID string) error {
	if _, err := w.attach(ctx, kernelID, cellID); !errors.Is(err, ErrGone) {
		return err
	}
	return nil
}

// retire ends the kernel if it is saved and nobody is about to use it, and reports whether it has.
// The supervisor decides, as only it knows of every worker.
func (k *Kernel) retire(ctx context.Context) bool {
	return errors.Is(k.confirm(ctx, request{Op: "retire"}), ErrGone)
}

// Kernels returns a workspace's kernels, whichever process started them, without attaching to any.
func (w *Workbench) Kernels(workspace string) (kernels []*Kernel, _ error) {
	ids, err := w.ids()
	for _, id := range ids {
		if w.layout.kernel(id).workspace() == workspace {
			kernels = append(kernels, w.kernel(id))
		}
	}
	return kernels, err
}

// Label keeps a text with the kernel, for whichever process finds it later. It is a hint: if it cannot be
// written, the kernel has none.
func (k *Kernel) Label(text string) {
	_ = k.folder.replace("label", []byte(text))
}

// Labelled returns the data folder's live kernels that have a label.
func (w *Workbench) Labelled() map[*Kernel]string {
	labelled := map[*Kernel]string{}
	bound, _ := w.bound() // Start meets the same error, and reports it.
	for _, k := range bound {
		if text, err := os.ReadFile(k.folder.join("label")); err == nil {
			labelled[k] = string(text)
		}
	}
	return labelled
}
