package kernel

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
)

// bind gives a launched kernel its workspace, and confines it there. Until then nothing in it
// belongs to any session.
func (k *Kernel) bind(ctx context.Context, workspace string) error {
	w := k.bench
	p, err := w.findPython(ctx)
	if err != nil {
		return err
	}
	if err := k.folder.setTerms(w.terms(p)); err != nil {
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
		if binding.Policy, err = w.config.Sandbox.withDefaults().policy(w.layout, p, binding); err != nil {
			return err
		}
	}
	return k.confirm(ctx, request{Op: "bind", Binding: &binding})
}

// Outdated reports whether the kernel was bound under another sandbox or interpreter than this
// workbench's, as one that outlived its worker may have been. In doubt it says yes.
func (k *Kernel) Outdated() bool {
	p, err := k.bench.findPython(context.Background())
	return err != nil || k.folder.terms() != k.bench.terms(p)
}

// terms is a digest of the settings that a kernel keeps for life.
func (w *Workbench) terms(p *python) string {
	s := Sandbox{Off: true}
	if w.Confined() {
		s = w.config.Sandbox.withDefaults()
	}
	for _, paths := range []*[]string{&s.AllowRead, &s.AllowWrite, &s.Hide} {
		*paths = slices.Sorted(slices.Values(*paths))
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v %q %s", s, p.Path, p.version())))
}
