package kernel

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
