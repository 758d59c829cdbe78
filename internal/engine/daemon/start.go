package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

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
func (f Folder) Ensure(ctx context.Context, serve *exec.Cmd) (*Lease, error) {
	if err := f.Create(); err != nil {
		return nil, err
	}
	lease, err := f.lease(ctx, func(ctx context.Context) (State, error) {
		turn := flock.New(f.path(startLock))
		defer turn.Close()
		if err := poll(ctx, turn.TryLock); err != nil {
			return State{}, err
		}
		if state, err := f.settled(ctx); !errors.Is(err, ErrNoEngine) {
			return state, err
		}
		return f.start(ctx, serve)
	})
	if err != nil {
		return nil, err
	}
	lease.works = true
	lease.Started = serve.Process != nil && serve.Process.Pid == lease.PID
	return lease, nil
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
		if state, err = f.settled(ctx); !errors.Is(err, ErrNoEngine) {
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
		if size = info.Size(); size > maxLogSize && os.Rename(f.Log(), f.Log()+".old") == nil {
			size = 0
		}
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
