package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// keptStates is how many of its state files an engine keeps open.
const keptStates = 16

// Claim is an engine's exclusive use of its data folder.
type Claim struct {
	folder Folder
	lock   *flock.Flock

	mu    sync.Mutex // guards state and files
	state State
	// The latest state files stay locked, for a reader that opened one just before the next.
	files []*os.File
	// secretListener is nil unless the engine shares a secret.
	secretListener net.Listener
}

// Claim takes the folder for this process, which is then [Starting]. It fails if another has it.
func (f Folder) Claim(state State) (*Claim, error) {
	if err := f.Create(); err != nil {
		return nil, err
	}
	c := &Claim{folder: f, lock: flock.New(f.path(engineLock)), state: state}
	if err := c.acquire(); err != nil {
		return nil, err
	}
	c.state.PID = os.Getpid()
	if err := c.Publish(Starting); err != nil {
		return nil, errors.Join(err, c.lock.Close())
	}
	return c, nil
}

// acquire waits for an engine that has the lock and no state file, as that one is just starting or just exiting.
func (c *Claim) acquire() error {
	taken := fmt.Errorf("an engine is already running on %s: end it with `dormouse stop`, or choose another --data-dir", c.folder)
	ctx, cancel := context.WithTimeoutCause(context.Background(), 5*time.Second, taken)
	defer cancel()
	return poll(ctx, func() (bool, error) {
		if locked, err := c.lock.TryLock(); locked || err != nil {
			return locked, err
		}
		if _, err := c.folder.readState(); err == nil {
			return false, taken
		}
		return false, nil
	})
}

// SetConsoleURL adds the console's address to what is published from now on.
func (c *Claim) SetConsoleURL(url string) { c.state.ConsoleURL = url }

// Publish tells commands the engine's phase.
func (c *Claim) Publish(phase Phase) error {
	return c.Update(func(state *State) { state.Phase = phase })
}

// Update changes what commands are told. Many goroutines may call it.
func (c *Claim) Update(change func(*State)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
	file, err := c.folder.writeState(c.state)
	if err != nil {
		return fmt.Errorf("write the engine's state: %w", err)
	}
	c.files = append(c.files, file)
	if len(c.files) > keptStates {
		err = c.files[0].Close()
		c.files = c.files[1:]
	}
	return err
}

// Release gives the folder up. Stop waits on the state files, so they go last.
func (c *Claim) Release() error {
	if c.secretListener != nil {
		c.secretListener.Close()
	}
	err := errors.Join(os.Remove(c.folder.StateFile()), c.lock.Close())
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// WaitIdle returns once the engine has not been busy, and no command has needed it, for a whole
// period. The engine is [Stopping] by then, so a command that comes later starts a new one.
// It returns an error if ctx ends first.
func (c *Claim) WaitIdle(ctx context.Context, period time.Duration, busy func(context.Context) bool) error {
	ticker := time.NewTicker(min(max(period/4, 100*time.Millisecond), 15*time.Second))
	defer ticker.Stop()
	lastBusy := time.Now()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		if busy(ctx) {
			lastBusy = time.Now()
		} else if time.Since(lastBusy) >= period {
			if retired, err := c.retire(period); retired || err != nil {
				return err
			}
		}
	}
}

// retire makes the engine [Stopping] unless a command is using it. A command that ended within the period
// counts too, since the work which it started may not be visible yet.
func (c *Claim) retire(period time.Duration) (bool, error) {
	users := flock.New(c.folder.path(usersLock))
	defer users.Close()
	if alone, err := users.TryLock(); !alone {
		return false, err
	}
	if info, err := users.Stat(); err != nil || time.Since(info.ModTime()).Abs() < period {
		return false, err
	}
	return true, c.Publish(Stopping)
}
