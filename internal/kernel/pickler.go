package kernel

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
)

// picklerProbe prints what stands between an interpreter and the version given.
const picklerProbe = `import sys
sys.path = [p for p in sys.path if p]
from importlib.util import find_spec
if find_spec("cloudpickle") and __import__("cloudpickle").__version__ == sys.argv[1]:
    print("nothing")
else:
    print("an install" if find_spec("pip") else "no pip")`

// pickler is where python/pickler.py looks, if the interpreter lacks the pinned version.
func (w *Workbench) pickler() pinned.Cache {
	return pinned.Cloudpickle.In(w.layout.join("kernels", "packages"))
}

// CheckPickler says where snapshots get cloudpickle from, or why they cannot and how to fix that.
// It installs nothing.
func (w *Workbench) CheckPickler(ctx context.Context) (description string, err error) {
	name := "cloudpickle " + pinned.Cloudpickle.Version
	p, err := w.findPython(ctx)
	if err != nil {
		return "", err
	}
	if w.pickler().Installed() {
		return name + ", in the data folder", nil
	}
	cmd := exec.CommandContext(ctx, p.Path, "-c", picklerProbe, pinned.Cloudpickle.Version)
	cmd.Env = p.environment()
	out, err := cmd.CombinedOutput()
	switch obstacle := strings.TrimSpace(string(lastLine(out))); {
	case err != nil:
		return "", noPickler(p, withLastLine(err, out))
	case obstacle == "nothing":
		return name + ", from the interpreter", nil
	case obstacle == "no pip":
		return "", noPickler(p, fmt.Errorf("%s has no pip", p.Path))
	}
	if err := w.pickler().Failure(); err != nil {
		return "", noPickler(p, err)
	}
	return name + " will be installed in the data folder when the first kernel starts", nil
}

func noPickler(p *python, cause error) error {
	return fmt.Errorf("snapshots cannot keep functions and classes, as cloudpickle could not be installed: %w; install cloudpickle==%s for %s",
		cause, pinned.Cloudpickle.Version, p.Path)
}

// installPickler starts to install cloudpickle for a kernel that lacks it, and returns at once.
func (k *Kernel) installPickler() {
	w := k.bench
	done := make(chan struct{})
	w.pool.mu.Lock() // Close waits for the pool's goroutines, and none may start after that.
	defer w.pool.mu.Unlock()
	if w.closed.Err() != nil || !k.installed.CompareAndSwap(nil, &done) {
		return
	}
	w.pool.background.Go(func() {
		defer close(done)
		p, err := w.findPython(w.closed)
		if err != nil {
			return // No kernel can start either, and Start says why.
		}
		if err := w.pickler().Install(w.closed, p.Path); err != nil && w.closed.Err() == nil {
			w.config.Logger.Warn("snapshots use plain pickle", "kernel", k.id, "error", noPickler(p, err))
		}
	})
}

// awaitPickler waits for the end of the install, if one was started. Install bounds that.
func (k *Kernel) awaitPickler(ctx context.Context) error {
	if done := k.installed.Load(); done != nil {
		select {
		case <-*done:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
