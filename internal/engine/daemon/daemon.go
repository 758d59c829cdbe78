// Package daemon keeps track of the one engine that a data folder may have. It finds that engine,
// starts one in the background, and stops it. It knows nothing of Temporal.
//
// Every fact about a process rests on a file lock, which the system drops when the process dies.
// So nothing is left to clean up after kill -9, and no process id is trusted after its owner's death.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	engineLock = "engine.lock" // held by serve for its whole life
	stateFile  = "engine.json" // true only while serve holds a lock on it
	startLock  = "start.lock"  // held by the command that is starting an engine
	usersLock  = "users.lock"  // shared by the commands that use the engine; touched at each use
	logFile    = "engine.log"
	portFile   = "console.port" // the free port that the console last picked

	secretSocket = "engine.sock" // where serve gives commands the store's whole URL

	pollInterval = 10 * time.Millisecond
	// changeTimeout bounds the wait for an engine to start, or to stop.
	changeTimeout = time.Minute
)

// ErrNoEngine says that no engine runs on the data folder.
var ErrNoEngine = errors.New("no engine is running")

// Folder is the path of a data folder.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Log is the path of the background engine's log.
func (f Folder) Log() string { return f.path(logFile) }

// Create makes the folder, so that only its owner can enter it. One that already holds files keeps its mode,
// since it may be a folder that others rely on.
func (f Folder) Create() error {
	entries, err := os.ReadDir(string(f))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = os.MkdirAll(string(f), 0o700)
	case err == nil && len(entries) == 0:
		// A mounted volume may be writable and yet not ours to change. [Folder.Private] then reports that.
		_ = os.Chmod(string(f), 0o700)
	}
	if err != nil {
		return fmt.Errorf("data folder: %w: choose another with --data-dir", err)
	}
	return nil
}

// Private reports whether only its owner can enter the folder.
func (f Folder) Private() bool {
	info, err := os.Stat(string(f))
	return err == nil && info.Mode().Perm()&0o077 == 0
}

// Owner returns the id of the user who owns the folder, if it exists.
func (f Folder) Owner() (uid int, ok bool) {
	info, err := os.Stat(string(f))
	if err != nil {
		return 0, false
	}
	return int(info.Sys().(*syscall.Stat_t).Uid), true
}

// ConsolePort returns the port that [Folder.KeepConsolePort] was last given, or 0.
func (f Folder) ConsolePort() int {
	text, _ := os.ReadFile(f.path(portFile)) // Without the file, any free port will do.
	port, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return port
}

// KeepConsolePort notes a port for the folder's next console, so that its open pages and its links go on working.
func (f Folder) KeepConsolePort(port int) error {
	return os.WriteFile(f.path(portFile), fmt.Appendln(nil, port), 0o600)
}

// poll calls done until it says so or fails, or ctx ends.
func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}
