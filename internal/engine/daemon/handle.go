package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// Handle is a command's use of a ready engine, which will not exit for idleness until it is closed.
type Handle struct {
	State
	// Started says that this command started the engine.
	Started bool

	users *flock.Flock
	works bool // whether the command may have given the engine work
}

// Find returns the folder's engine, or [ErrNoEngine]. It waits for one that is starting or stopping.
// It starts nothing, and leaves a folder with no engine untouched.
func (f Folder) Find(ctx context.Context) (*Handle, error) {
	if _, err := f.readState(); err != nil {
		return nil, err
	}
	return f.newHandle(ctx, f.waitReady)
}

// newHandle takes the users' lock before it looks for the engine, so that what it finds stays.
func (f Folder) newHandle(ctx context.Context, find func(context.Context) (State, error)) (*Handle, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, changeTimeout,
		fmt.Errorf("the engine is not ready after %v: see %s, and end it with `dormouse stop`", changeTimeout, f.Log()))
	defer cancel()

	users := flock.New(f.path(usersLock))
	if err := poll(ctx, users.TryRLock); err != nil {
		return nil, err
	}
	state, err := find(ctx)
	if err != nil {
		users.Close()
		return nil, err
	}
	return &Handle{State: state, users: users}, nil
}

// waitReady waits until the engine is ready, or there is none.
func (f Folder) waitReady(ctx context.Context) (state State, err error) {
	err = poll(ctx, func() (bool, error) {
		state, err = f.readState()
		return state.Phase == Ready, err
	})
	return state, err
}

// Close lets the engine exit. If the command may have given it work, the idle time starts again.
func (h *Handle) Close() error {
	var err error
	if h.works {
		err = os.Chtimes(h.users.Path(), time.Time{}, time.Now())
	}
	return errors.Join(err, h.users.Close())
}

// maxLogSize is the size past which a start sets the log aside and begins a new one.
const maxLogSize = 8 << 20

// StartError says that a background engine exited before it was ready.
type StartError struct {
	Code   int    // its exit status, or -1 for a signal
	Output string // what it printed
}

func (e *StartError) Error() string {
	if e.Output == "" {
		return fmt.Sprintf("the engine did not start: it exited with status %d", e.Code)
	}
	return "the engine did not start: " + e.Output
}

// Ensure returns the folder's engine. If there is none it starts serve, detached from this process
// and its terminal, and waits until it is ready. Of several callers at once, only one starts it.
func (f Folder) Ensure(ctx context.Context, serve *exec.Cmd) (*Handle, error) {
	if err := f.Create(); err != nil {
		return nil, err
	}
	handle, err := f.newHandle(ctx, func(ctx context.Context) (State, error) {
		starting := flock.New(f.path(startLock))
		defer starting.Close()
		if err := poll(ctx, starting.TryLock); err != nil {
			return State{}, err
		}
		if state, err := f.waitReady(ctx); !errors.Is(err, ErrNoEngine) {
			return state, err
		}
		return f.start(ctx, serve)
	})
	if err != nil {
		return nil, err
	}
	handle.works = true
	handle.Started = serve.Process != nil && serve.Process.Pid == handle.PID
	return handle, nil
}

func (f Folder) start(ctx context.Context, serve *exec.Cmd) (State, error) {
	log, offset, err := f.openLog()
	if err != nil {
		return State{}, err
	}
	defer log.Close()
	serve.Stdout, serve.Stderr = log, log
	serve.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := serve.Start(); err != nil {
		return State{}, fmt.Errorf("start the engine: %w", err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = serve.Wait() // StartError carries the status.
	}()

	var state State
	err = poll(ctx, func() (bool, error) {
		// The engine found may be another: a serve in a terminal can win the folder meanwhile.
		state, err = f.waitReady(ctx)
		if !errors.Is(err, ErrNoEngine) {
			return true, err
		}
		select {
		case <-exited:
			return false, &StartError{Code: serve.ProcessState.ExitCode(), Output: f.logSince(offset)}
		default:
			return false, nil
		}
	})
	return state, err
}

func (f Folder) openLog() (log *os.File, size int64, err error) {
	if info, err := os.Stat(f.Log()); err == nil {
		size = info.Size()
	}
	if size > maxLogSize && os.Rename(f.Log(), f.Log()+".old") == nil {
		size = 0
	}
	log, err = os.OpenFile(f.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return log, size, err
}

func (f Folder) logSince(offset int64) string {
	log, err := os.ReadFile(f.Log())
	if err != nil || offset > int64(len(log)) {
		return ""
	}
	return strings.TrimSpace(string(log[offset:]))
}
