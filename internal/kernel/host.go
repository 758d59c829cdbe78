package kernel

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// host holds the data folder's random name. Each kernel's id starts with it, so a session's last
// kernel tells whose copy of the workspace is the newest.
type host struct {
	mu sync.Mutex
	id string
}

// HostOf returns the [Workbench.Host] of the data folder that started a kernel.
func HostOf(kernelID string) string {
	host, _, _ := strings.Cut(kernelID, "-")
	return host
}

// Host returns the data folder's name, which it makes on first use.
func (w *Workbench) Host() (string, error) {
	w.host.mu.Lock()
	defer w.host.mu.Unlock()
	if w.host.id != "" {
		return w.host.id, nil
	}
	// A link is made whole or not at all, and only by the first who tries.
	link := w.layout.join("kernels", "host")
	if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
		return "", err
	}
	if err := os.Symlink(rand.Text()[:8], link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	var err error
	w.host.id, err = os.Readlink(link)
	return w.host.id, err
}

// Workspace returns the path of a workspace's folder, and whether that folder is there and is the
// one that the kernel worked in. If not, the files are best taken from a snapshot. Cells write to
// the folder, so read it only through an [os.Root].
func (w *Workbench) Workspace(workspace, kernelID string) (dir string, current bool) {
	dir = w.layout.binding(workspace).Workspace
	host, err := os.Readlink(w.layout.join("kernels", "host"))
	if err != nil || !strings.HasPrefix(kernelID, host+"-") {
		return dir, false
	}
	_, err = os.Stat(dir)
	return dir, err == nil
}
