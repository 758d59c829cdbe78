package kernel

import "os"

// Label keeps a text with the kernel, for whichever process finds it later. It is a hint: if it cannot be
// written, the kernel has none.
func (k *Kernel) Label(text string) {
	part := k.folder.join("label.part")
	if os.WriteFile(part, []byte(text), 0o600) == nil {
		_ = os.Rename(part, k.folder.join("label"))
	}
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
