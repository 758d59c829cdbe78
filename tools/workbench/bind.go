package workbench

import (
	"context"
	"os"
)

// bind gives a launched kernel its workspace. Until then nothing in it belongs to any session.
func (k *Kernel) bind(ctx context.Context, workspace string) error {
	if err := k.folder.setWorkspace(workspace); err != nil {
		return err
	}
	binding := k.bench.layout.binding(workspace)
	for _, dir := range binding.dirs() {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return k.confirm(ctx, request{Op: "bind", Binding: &binding})
}
