package kernel

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// CheckLoopback returns a [*SandboxError] if cells cannot run servers, because the system gives them no loopback of
// their own. Python itself must try, since AppArmor decides that for each program. The data folder is not touched.
func (w *Workbench) CheckLoopback(ctx context.Context) error {
	if w.Network() == NetworkAll {
		return nil
	}
	p, err := w.findPython(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "dormouse-")
	if err != nil {
		return fmt.Errorf("try a loopback: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(filepath.Join(dir, kernelPackage), source); err != nil {
		return fmt.Errorf("try a loopback: %w", err)
	}
	cmd := exec.CommandContext(ctx, p.Path, "-m", kernelPackage+".namespaces")
	cmd.Dir = dir
	cmd.Env = p.environment()
	if out, err := cmd.CombinedOutput(); err != nil {
		return refusef("cells cannot run servers, as this system gives them no network namespace (%s)", printable(string(lastLine(out))))
	}
	return nil
}
