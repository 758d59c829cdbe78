package kernel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A layout is a data folder, and knows where the workbench keeps each thing in it.
type layout string

func (l layout) join(names ...string) string {
	return filepath.Join(string(l), filepath.Join(names...))
}

func (l layout) source(digest string) string { return l.join("kernels", "source", digest) }
func (l layout) live() string                { return l.join("kernels", "live") }
func (l layout) kernel(id string) folder     { return folder(filepath.Join(l.live(), id)) }

// connections is the journal of a workspace's connections that no outcome has reported yet.
func (l layout) connections(workspace string) string {
	return l.join("kernels", "connections", workspace)
}

// shared are the folders that every kernel reads: its source, and the packages that it needs.
func (l layout) shared() []string {
	return []string{l.join("kernels", "source"), l.join("kernels", "packages")}
}

func (l layout) binding(workspace string) binding {
	return binding{
		Workspace: l.join("workspaces", workspace),
		Home:      l.join("kernels", "home", workspace),
		Tmp:       l.join("kernels", "tmp", workspace),
	}
}

// A binding is the folders that one workspace's cells write to. Caches and scratch files have their
// own, so that the workspace holds only what the agent meant to make.
type binding struct {
	Workspace string `json:"workspace"`
	Home      string `json:"home"`
	Tmp       string `json:"tmp"`

	Policy *policy `json:"policy"` // nil with the sandbox off
}

func (b binding) dirs() []string { return []string{b.Workspace, b.Home, b.Tmp} }

// A folder is where one kernel can be found by any process: its socket, its lock and its workspace's name.
type folder string

func (f folder) join(name string) string { return filepath.Join(string(f), name) }
func (f folder) socket() string          { return f.join("socket") }

func (f folder) setWorkspace(name string) error {
	return os.WriteFile(f.join("workspace"), []byte(name), 0o600)
}

// workspace is empty for a kernel that is not bound yet, or has just ended.
func (f folder) workspace() string {
	name, _ := os.ReadFile(f.join("workspace"))
	return string(name)
}

func (f folder) setFingerprint(digest string) error {
	return os.WriteFile(f.join("fingerprint"), []byte(digest), 0o600)
}

// fingerprint is empty for a kernel that is not bound yet, or has just ended.
func (f folder) fingerprint() string {
	digest, _ := os.ReadFile(f.join("fingerprint"))
	return string(digest)
}

// supervisor asks the system who holds the kernel's lock. Unlike a pid file, the answer is never
// stale. The pid is 0 for a process in another container.
func (f folder) supervisor() (pid int, alive bool, err error) {
	file, err := os.Open(f.join("lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	defer func() { _ = file.Close() }()

	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock); err != nil {
		return 0, false, fmt.Errorf("test %s: %w", file.Name(), err)
	}
	return int(lock.Pid), lock.Type != syscall.F_UNLCK, nil
}

// awaitExit returns once the supervisor has ended, or a *stillAliveError after exitTimeout.
func (f folder) awaitExit(ctx context.Context) error {
	timeout := time.After(exitTimeout)
	for {
		pid, alive, err := f.supervisor()
		if err != nil || !alive {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			return &stillAliveError{pid: pid}
		case <-time.After(2 * time.Millisecond):
		}
	}
}

type stillAliveError struct {
	pid int
}

func (e *stillAliveError) Error() string {
	return fmt.Sprintf("its supervisor, process %d, is still alive", e.pid)
}

// checkName refuses a name that would lead out of the folder that it is joined to.
func checkName(kind, name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%s %q is not a plain file name", kind, name)
	}
	return nil
}

// hostName caches the data folder's random name. Each kernel's id starts with it, so a session's last
// kernel tells whose copy of the workspace is the newest.
type hostName struct {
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

// Workspaces returns each workspace that has a folder, a home or a scratch folder here, with the latest
// time at which an entry came to one of those or left it.
func (w *Workbench) Workspaces() (map[string]time.Time, error) {
	changed := map[string]time.Time{}
	for _, parent := range w.layout.binding("").dirs() {
		entries, err := os.ReadDir(parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && info.IsDir() && info.ModTime().After(changed[entry.Name()]) {
				changed[entry.Name()] = info.ModTime()
			}
		}
	}
	return changed, nil
}
