package kernel

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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

func (f folder) setTerms(digest string) error {
	return os.WriteFile(f.join("terms"), []byte(digest), 0o600)
}

// terms is empty for a kernel that is not bound yet, or has just ended.
func (f folder) terms() string {
	digest, _ := os.ReadFile(f.join("terms"))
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

// awaitExit returns once the supervisor has ended, or a *stillAliveError after exitPatience.
func (f folder) awaitExit(ctx context.Context) error {
	patience := time.After(exitPatience)
	for {
		pid, alive, err := f.supervisor()
		if err != nil || !alive {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-patience:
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

// removeTree is os.RemoveAll for a tree in which a cell may have left read-only folders.
func removeTree(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()

	// Whatever cannot be mended here, the second attempt reports.
	_ = fs.WalkDir(parent.FS(), filepath.Base(dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = parent.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
