// Package workbench runs cells of Python in kernels: processes that keep their variables from cell to
// cell, outlive the worker that started them, and never run one cell twice.
//
// It knows nothing of Temporal, the store or the model. What an outcome means, and whether speech
// may leave, is for its caller to decide.
package workbench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Config says where kernels live and what they run.
type Config struct {
	// Dir is the data folder. The workbench owns "kernels" and "workspaces" in it.
	Dir string

	// Python is the interpreter for cells, as a path or a name on PATH. The default is python3.
	Python string

	// IdleTimeout is how long a kernel waits for its next cell before it exits, and its variables
	// are lost. The default is 30 minutes. An outcome that nobody has acknowledged keeps it for a day.
	IdleTimeout time.Duration

	// Logger hears of kernels that start and end. The default discards.
	Logger *slog.Logger
}

// A Workbench starts and finds the kernels of one data folder. It is safe for concurrent use, and
// several processes may each have one on the same folder.
type Workbench struct {
	config Config
	layout layout

	// closed is done once Close is called, which detaches every Run.
	closed   context.Context
	setClose context.CancelFunc

	pythonMu sync.Mutex
	python   *python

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
	config.IdleTimeout = cmp.Or(config.IdleTimeout, 30*time.Minute)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))

	w := &Workbench{config: config, layout: layout(dir), kernels: map[string]*Kernel{}}
	w.closed, w.setClose = context.WithCancel(context.Background())
	return w, nil
}

// Start returns a new kernel whose working directory is the named workspace, which it makes if need be.
func (w *Workbench) Start(ctx context.Context, workspace string) (*Kernel, error) {
	if err := checkName("workspace", workspace); err != nil {
		return nil, err
	}
	python, err := w.findPython(ctx)
	if err != nil {
		return nil, err
	}
	k := w.kernel(rand.Text()[:16])
	err = w.launch(ctx, python, k.folder)
	if err == nil {
		err = k.bind(ctx, workspace)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a kernel: %w", err), k.Kill(context.WithoutCancel(ctx)))
	}
	w.config.Logger.DebugContext(ctx, "kernel started", "kernel", k.id, "workspace", workspace)
	w.forgetEnded()
	return k, nil
}

// Attach returns a live kernel, whichever process started it. It is cheap enough to call before
// each cell. It returns ErrGone only for a kernel that has really ended: one that is merely out of
// reach gives another error.
func (w *Workbench) Attach(ctx context.Context, kernelID string) (*Kernel, error) {
	if err := checkName("kernel", kernelID); err != nil {
		return nil, err
	}
	k := w.kernel(kernelID)
	if err := k.confirm(ctx, request{Op: "ping"}); err != nil {
		return nil, fmt.Errorf("attach to kernel %s: %w", kernelID, err)
	}
	return k, nil
}

// Remove ends a workspace's kernels, whichever process started them, and deletes its files.
func (w *Workbench) Remove(ctx context.Context, workspace string) error {
	if err := checkName("workspace", workspace); err != nil {
		return err
	}
	if err := w.kill(ctx, func(f folder) bool { return f.workspace() == workspace }); err != nil {
		return err
	}
	for _, dir := range w.layout.binding(workspace).dirs() {
		if err := removeTree(dir); err != nil {
			return fmt.Errorf("remove workspace %s: %w", workspace, err)
		}
	}
	return nil
}

// Shutdown ends every kernel of the data folder, whichever process started it, with its children.
// Workspaces stay.
func (w *Workbench) Shutdown(ctx context.Context) error {
	return w.kill(ctx, func(folder) bool { return true })
}

// Close detaches from every kernel. The kernels live on, and so do the cells that they are running.
func (w *Workbench) Close() error {
	w.setClose()
	for _, k := range w.attached() {
		w.forget(k)
	}
	return nil
}

// kill ends the chosen kernels, all at once.
func (w *Workbench) kill(ctx context.Context, chosen func(folder) bool) error {
	entries, err := os.ReadDir(w.layout.live())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("list kernels: %w", err)
	}
	errs := make([]error, len(entries))
	var wg sync.WaitGroup
	for i, entry := range entries {
		if id := entry.Name(); chosen(w.layout.kernel(id)) {
			wg.Go(func() { errs[i] = w.kernel(id).Kill(ctx) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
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
	k.hangUp()
}

// forgetEnded keeps a long-lived worker from holding a connection for each kernel that has idled out.
func (w *Workbench) forgetEnded() {
	for _, k := range w.attached() {
		if _, alive, err := k.folder.supervisor(); err == nil && !alive && k.hangUp() {
			w.forget(k)
		}
	}
}
