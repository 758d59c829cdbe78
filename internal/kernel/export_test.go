package kernel

import (
	"time"
)

// Unpack writes the kernel's source into the data folder, and returns the folder that it is in.
func (w *Workbench) Unpack() (string, error) { return w.unpack() }

// TakePython spares the workbench a probe of the interpreter that the other has already found.
func (w *Workbench) TakePython(other *Workbench) { w.python = other.python }

// SetBuild makes the workbench take itself for one with other source.
func (w *Workbench) SetBuild(digest string) { w.build = func() string { return digest } }

// Launcher returns the process that forks kernels.
func (w *Workbench) Launcher() int {
	w.launcher.mu.Lock()
	defer w.launcher.mu.Unlock()
	return w.launcher.cmd.Process.Pid
}

// WithABI returns the sandbox as a system with an older Landlock would have it.
func (s Sandbox) WithABI(abi int) Sandbox {
	s.maxABI = landlockABI(abi)
	return s
}

// WithoutLoopback returns the sandbox as a system with no network namespaces would have it.
func (s Sandbox) WithoutLoopback() Sandbox {
	s.noLoopback = true
	return s
}

// LimitSnapshots lowers the limits on the kernel's snapshots and restores. Zero keeps the usual one.
func (k *Kernel) LimitSnapshots(d time.Duration, bytes int64) { k.limits = snapshotLimits{d, bytes} }
