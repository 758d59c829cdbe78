package kernel

// Unpack writes the kernel's source into the data folder, and returns the folder that it is in.
func (w *Workbench) Unpack() (string, error) { return w.unpack() }

// TakePython spares the workbench a probe of the interpreter that the other has already found.
func (w *Workbench) TakePython(other *Workbench) { w.python = other.python }

// Launcher returns the process that forks kernels.
func (w *Workbench) Launcher() int {
	w.launcher.mu.Lock()
	defer w.launcher.mu.Unlock()
	return w.launcher.cmd.Process.Pid
}
