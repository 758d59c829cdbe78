package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

var errStuck = errors.New("the engine is stuck")

// Stop asks the folder's engine to end, waits until it has, and returns what it was. With no engine
// it returns [ErrNoEngine]. An engine that does not answer is killed, which loses nothing.
func (f Folder) Stop(ctx context.Context) (State, error) { return f.end(ctx, syscall.SIGTERM) }

// Kill is [Folder.Stop] by kill -9.
func (f Folder) Kill(ctx context.Context) (State, error) { return f.end(ctx, syscall.SIGKILL) }

func (f Folder) end(ctx context.Context, first os.Signal) (State, error) {
	state, file, err := f.openState()
	if err != nil {
		return state, err
	}
	defer file.Close()
	gone := func() (bool, error) { return !isLocked(file), nil }

	// On Linux an os.Process names one process for good. The lock, still held after the process is
	// found, shows that this process is the engine and not a later one with the same id.
	process, err := os.FindProcess(state.PID)
	if err != nil {
		return state, err
	}
	defer func() { _ = process.Release() }()
	signal := func(sig os.Signal) error {
		if !isLocked(file) {
			return nil
		}
		if err := process.Signal(sig); err != nil && isLocked(file) {
			return fmt.Errorf("signal the engine (pid %d): %w", state.PID, err)
		}
		return nil
	}

	// One that is already stopping would take another signal as "at once".
	if state.Phase != Stopping || first == syscall.SIGKILL {
		if err := signal(first); err != nil {
			return state, err
		}
	}
	graceful, cancel := context.WithTimeoutCause(ctx, changeTimeout, errStuck)
	defer cancel()
	if err := poll(graceful, gone); !errors.Is(err, errStuck) {
		return state, err
	}
	if err := signal(syscall.SIGKILL); err != nil {
		return state, err
	}
	return state, poll(ctx, gone)
}

// Abandoned reports whether the folder's last engine died before it could release its claim.
func (f Folder) Abandoned() bool {
	file, err := os.Open(f.StateFile())
	if err != nil {
		return false
	}
	defer file.Close()
	return !isLocked(file)
}
