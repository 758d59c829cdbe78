package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// kernels finds the kernels of the test's own data folder, and remembers those that it kills.
type kernels struct {
	dir string

	mu     sync.Mutex
	deaths []death
}

// death is a kernel that the test killed.
type death struct {
	kernel, workspace string
	// seen is a time by which it had surely died.
	seen time.Time
	// blamed is set by the checker, once the death has excused an UNKNOWN.
	blamed bool
}

// live returns the folders of the kernels that are alive, by workspace. A spare has none.
func (k *kernels) live() map[string][]string {
	live := map[string][]string{}
	entries, _ := os.ReadDir(k.dir) // There is no such folder before the first kernel.
	for _, entry := range entries {
		folder := filepath.Join(k.dir, entry.Name())
		if workspace, _ := os.ReadFile(filepath.Join(folder, "workspace")); len(workspace) > 0 && supervisorOf(folder) > 0 {
			live[string(workspace)] = append(live[string(workspace)], folder)
		}
	}
	return live
}

// kill sends SIGKILL to the supervisor or the runner of a workspace's kernel, and waits for its
// death. It reports whether there was one to kill.
func (k *kernels) kill(ctx context.Context, workspace string, runner bool) (killed bool) {
	find := supervisorOf
	if runner {
		find = runnerOf
	}
	for _, folder := range k.live()[workspace] {
		if killProcess(ctx, func() int { return find(folder) }) {
			k.mu.Lock()
			k.deaths = append(k.deaths, death{kernel: filepath.Base(folder), workspace: workspace, seen: time.Now()})
			k.mu.Unlock()
			killed = true
		}
	}
	return killed
}

// killProcess kills the process that find names, and waits until find no longer does.
func killProcess(ctx context.Context, find func() (pid int)) bool {
	pid := find()
	if pid <= 0 {
		return false
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	// The handle is to one process for good. Asking again proves that the id had not gone to another.
	if find() != pid || process.Kill() != nil {
		return false
	}
	return until(ctx, time.Millisecond, func() bool { return find() != pid })
}

// supervisorOf returns the process that holds the kernel's lock, or 0.
func supervisorOf(folder string) int {
	file, err := os.Open(filepath.Join(folder, "lock"))
	if err != nil {
		return 0
	}
	defer file.Close()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock) != nil || lock.Type == syscall.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// runnerOf returns the supervisor's first child, or 0.
func runnerOf(folder string) int {
	children, _ := os.ReadFile(childrenFile(supervisorOf(folder))) // The supervisor may have ended.
	first, _, _ := strings.Cut(string(children), " ")
	pid, _ := strconv.Atoi(first)
	return pid
}

func childrenFile(pid int) string { return fmt.Sprintf("/proc/%d/task/%[1]d/children", pid) }
