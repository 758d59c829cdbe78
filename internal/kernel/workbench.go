// Package kernel runs cells of Python in kernels: processes that keep their variables from cell to
// cell, outlive the worker that started them, and never run one cell twice.
//
// It knows nothing of Temporal, the store or the model. What an outcome means, and whether speech
// may leave, is for its caller to decide.
//
// This is the worker's side. The kernel's own is in the python folder, where __init__.py has a map.
package kernel

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/disk"
)

// Config says where kernels live and what they run.
type Config struct {
	// Dir is the data folder. The workbench owns "kernels" and "workspaces" in it.
	Dir string

	// Python is the interpreter for cells, as a path or a name on PATH. The default is python3.
	Python string

	Sandbox Sandbox

	// Skills are more folders for cells to read. It may be nil.
	Skills Skills

	// Grace is how long a resting session keeps its kernel, in case it goes on soon. The default is
	// 5 seconds.
	Grace time.Duration

	// MaxKernels caps the data folder's kernels, the spare aside. The default is 64.
	MaxKernels int

	// MinFreeMemory is how many bytes the machine, or its container, must have left after a kernel has
	// started. The first kernel always starts. The default is 256 MiB.
	MinFreeMemory int64

	// IdleTimeout is how long any kernel waits for its next cell before it exits, saved or not. The
	// default is 30 minutes. An outcome that nobody has acknowledged keeps it for a day.
	IdleTimeout time.Duration

	// MaxJobTime is how long a process may outlive its cell before it is killed. The default is 24 hours.
	MaxJobTime time.Duration

	// Logger hears of kernels that start and end. The default discards.
	Logger *slog.Logger
}

// A Workbench starts and finds the kernels of one data folder. It is safe for concurrent use, and
// several processes may each have one on the same folder.
type Workbench struct {
	config Config
	layout layout
	build  func() string // sourceDigest, except in tests

	// closed is done once Close is called, which detaches every Run.
	closed   context.Context
	setClose context.CancelFunc
	// retired is set by Retire or Close. The workbench then keeps nothing ready for later.
	retired atomic.Bool

	pythonMu sync.Mutex
	python   *python

	launcher launcher
	pool     pool
	host     hostName

	mu      sync.Mutex
	kernels map[string]*Kernel
}

var errClosed = errors.New("the workbench is closed")

// New returns a Workbench. It starts nothing and writes nothing.
func New(config Config) (*Workbench, error) {
	if config.Dir == "" {
		return nil, errors.New("the workbench has no data folder: set Config.Dir")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("find the data folder: %w", err)
	}
	config.Python = cmp.Or(config.Python, "python3")
	config.Grace = cmp.Or(config.Grace, 5*time.Second)
	config.MaxKernels = cmp.Or(config.MaxKernels, 64)
	config.MinFreeMemory = cmp.Or(config.MinFreeMemory, DefaultMinFreeMemory)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, 30*time.Minute)
	config.MaxJobTime = cmp.Or(config.MaxJobTime, DefaultMaxJobTime)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))

	w := &Workbench{config: config, layout: layout(dir), build: sourceDigest, kernels: map[string]*Kernel{}}
	w.pool.admission = make(chan struct{}, 1)
	w.closed, w.setClose = context.WithCancel(context.Background())
	return w, nil
}

// Start returns a new kernel whose working directory is the named workspace, which it makes if need
// be. At the cap, it waits a while for a kernel to give way, and then returns [ErrFull].
func (w *Workbench) Start(ctx context.Context, workspace string) (*Kernel, error) {
	if err := checkName("workspace", workspace); err != nil {
		return nil, err
	}
	admitted, err := w.admit(ctx)
	if err != nil {
		return nil, err
	}
	defer admitted()
	w.forgetEnded()

	// A spare can have died, or be of no use for another reason that a new kernel will show again.
	if k := w.takeSpare(); k != nil && w.assign(ctx, k, workspace) == nil {
		return k, nil
	}
	k, err := w.launchKernel(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.assign(ctx, k, workspace); err != nil {
		return nil, err
	}
	return k, nil
}

// launchKernel returns a kernel that belongs to no session yet.
func (w *Workbench) launchKernel(ctx context.Context) (*Kernel, error) {
	python, err := w.findPython(ctx)
	if err != nil {
		return nil, err
	}
	host, err := w.Host()
	if err != nil {
		return nil, fmt.Errorf("start a kernel: %w", err)
	}
	k := w.kernel(host + "-" + rand.Text()[:10])
	if err := w.launch(ctx, python, k); err != nil {
		w.discard(ctx, k)
		return nil, fmt.Errorf("start a kernel: %w", err)
	}
	return k, nil
}

func (w *Workbench) assign(ctx context.Context, k *Kernel, workspace string) error {
	if err := k.bind(ctx, workspace); err != nil {
		w.discard(ctx, k)
		return fmt.Errorf("start a kernel: %w", err)
	}
	k.used.Store(time.Now().UnixNano())
	w.config.Logger.DebugContext(ctx, "kernel started", "kernel", k.id, "workspace", workspace)
	return nil
}

// Attach returns a live kernel, whichever process started it. It is cheap enough to call before
// each cell. It returns ErrGone only for a kernel that has really ended: one that is merely out of
// reach gives another error. For the next minute, or until it is saved again, the kernel will not
// hibernate.
func (w *Workbench) Attach(ctx context.Context, kernelID string) (*Kernel, error) {
	return w.attach(ctx, kernelID, "")
}

func (w *Workbench) attach(ctx context.Context, kernelID, expectedCell string) (*Kernel, error) {
	if err := checkName("kernel", kernelID); err != nil {
		return nil, err
	}
	k := w.kernel(kernelID)
	if err := k.confirm(ctx, request{Op: "attach", Cell: expectedCell}); err != nil {
		return nil, fmt.Errorf("attach to kernel %s: %w", kernelID, err)
	}
	k.used.Store(time.Now().UnixNano())
	return k, nil
}

// Remove ends a workspace's kernels, whichever process started them, and deletes its files.
func (w *Workbench) Remove(ctx context.Context, workspace string) error {
	if err := checkName("workspace", workspace); err != nil {
		return err
	}
	err := w.each(func(k *Kernel) error {
		if k.folder.workspace() != workspace {
			return nil
		}
		return k.Kill(ctx)
	})
	if err != nil {
		return err
	}
	for _, dir := range append(w.layout.binding(workspace).dirs(), w.layout.connections(workspace)) {
		if err := disk.RemoveTree(dir); err != nil {
			return fmt.Errorf("remove workspace %s: %w", workspace, err)
		}
	}
	return nil
}

// Shutdown ends every kernel of the data folder, whichever process started it, with its children.
// Workspaces stay.
func (w *Workbench) Shutdown(ctx context.Context) error {
	w.launcher.stop()
	return w.each(func(k *Kernel) error { return k.Kill(ctx) })
}

// Close ends the spare and the launcher, and detaches from every other kernel.
// The kernels live on, and so do the cells that they are running.
func (w *Workbench) Close() error {
	w.setClose()
	w.Retire()
	w.pool.background.Wait()
	return nil
}

// Retire is for a workbench that another has replaced. It ends the spare and the launcher, and hangs up on the kernels
// that are not in use. Whoever still has the workbench may go on using it, and leaves nothing behind that needs a Close.
func (w *Workbench) Retire() {
	w.pool.mu.Lock()
	w.retired.Store(true)
	if w.pool.expiry != nil {
		w.pool.expiry.Stop()
	}
	w.pool.mu.Unlock()
	w.dropSpare()
	w.launcher.stop()
	for _, k := range w.attached() {
		w.forget(k)
	}
}

// each visits every kernel of the data folder, all at once.
func (w *Workbench) each(visit func(*Kernel) error) error {
	ids, err := w.ids()
	errs := make([]error, len(ids))
	var wg sync.WaitGroup
	for i, id := range ids {
		wg.Go(func() { errs[i] = visit(w.kernel(id)) })
	}
	wg.Wait()
	return errors.Join(err, errors.Join(errs...))
}

// kernel returns the one handle for an id, whether or not such a kernel lives.
func (w *Workbench) kernel(id string) *Kernel {
	w.mu.Lock()
	defer w.mu.Unlock()
	k := w.kernels[id]
	if k == nil {
		k = &Kernel{id: id, bench: w, folder: w.layout.kernel(id)}
		w.kernels[id] = k
	}
	return k
}

func (w *Workbench) attached() []*Kernel {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.kernels))
}

func (w *Workbench) forget(k *Kernel) {
	w.mu.Lock()
	delete(w.kernels, k.id)
	w.mu.Unlock()
	k.closeIdle()
}

// forgetEnded keeps a long-lived worker from holding a connection for each kernel that has idled out.
func (w *Workbench) forgetEnded() {
	for _, k := range w.attached() {
		if !w.Lives(k.id) {
			w.forget(k)
		}
	}
}

// bind gives a launched kernel its workspace, and confines it there. Until then nothing in it
// belongs to any session.
func (k *Kernel) bind(ctx context.Context, workspace string) error {
	w := k.bench
	p, err := w.findPython(ctx)
	if err != nil {
		return err
	}
	if err := k.folder.setFingerprint(w.fingerprint(p)); err != nil {
		return err
	}
	if err := k.folder.setWorkspace(workspace); err != nil {
		return err
	}
	binding := w.layout.binding(workspace)
	for _, dir := range slices.Concat(binding.dirs(), w.layout.shared()) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := w.layout.ballast().Keep(); err != nil {
		w.config.Logger.DebugContext(ctx, "no room is kept for deleting from a full disk", "error", err)
	}
	if w.Confined() {
		binding.Policy, err = w.config.Sandbox.withDefaults().policy(w.layout, p, binding)
		if err != nil {
			return err
		}
		if err := k.grantSkills(ctx, binding.Policy); err != nil {
			return err
		}
	}
	network, err := w.networkPolicy(workspace)
	if err != nil {
		return err
	}
	return k.confirm(ctx, request{Op: "bind", Binding: &binding, Network: network})
}

// Outdated reports whether the kernel has another build's source, another sandbox or another
// interpreter than this workbench's, as one that outlived its worker may have. In doubt it says yes.
//
// An outdated kernel must be given no new cell. Its caller collects the cell that it was already
// given, takes a snapshot, kills it and restores the snapshot in a new kernel. While jobs run in it,
// it may still be watched and checked. Nothing else here allows for kernels of other builds.
func (k *Kernel) Outdated() bool {
	p, err := k.bench.findPython(context.Background())
	return err != nil || k.folder.fingerprint() != k.bench.fingerprint(p)
}

// fingerprint is a digest of all that a kernel keeps for life.
func (w *Workbench) fingerprint(p *python) string {
	s := Sandbox{Off: true}
	if w.Confined() {
		s = w.config.Sandbox.withDefaults()
	}
	for _, paths := range []*[]string{&s.AllowRead, &s.AllowWrite, &s.Hide} {
		*paths = slices.Sorted(slices.Values(*paths))
	}
	proxy := s.Network.proxyVariables()
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %#v %v %q %s %v", w.build(), s, proxy, p.Path, p.version(), w.listedSkills())))
}
