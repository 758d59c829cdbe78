// Package packages makes the environments that hold sessions' Python packages, with uv and the user's own index
// settings. An environment is named for its content, never changes, and is there whole or not at all.
//
// No code of a package may run here, outside the sandbox. So uv only ever gets an interpreter that is empty and
// refuses to build (uv.go), and what has no wheel is built in a [Sandbox] (build.go).
package packages

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Timeout bounds a Resolve or an Install, with its builds. INSTALL_SECONDS in python/limits.py allows for both.
const Timeout = time.Hour

// What an installer keeps in its folder. Cells read all that is under "packages", and nothing under "installs".
const (
	sharedDir       = "packages"
	environmentsDir = "packages/environments"
	cacheDir        = "installs/uv"
	wheelsDir       = "installs/wheels"
	scratchDir      = "installs/scratch"
	locksDir        = "installs/locks"
	// busyLock is shared by every install, and kept from them by [Collect].
	busyLock = "installs/lock"
)

// Python is the interpreter that environments are made for.
type Python struct {
	Path, Version string
	// Sites are the folders of its own packages, which stay usable under those of an environment.
	Sites []string
	// Env is all that it needs to start.
	Env []string
}

// An Installer makes environments for one interpreter. Any number of them, in any processes, may share a folder.
type Installer struct {
	Dir    string
	Python Python
	// Sandbox opens an empty sandbox, in the place of any that was left under that name.
	Sandbox func(ctx context.Context, name string) (Sandbox, error)
	// Progress is told, in a few words, of each thing that takes time.
	Progress func(string)
}

// An UnavailableError says that the packages cannot be had as they were asked for, so that another try would not help.
type UnavailableError struct{ Message string }

func (e *UnavailableError) Error() string { return e.Message }

func (in Installer) join(names ...string) string {
	return filepath.Join(in.Dir, filepath.Join(names...))
}

// key names something that was made from these parts, in this folder and for this interpreter.
func (in Installer) key(parts ...string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", in.Dir, in.Python.Path, in.Python.Version, parts)))
}

// An install is one call of an installer that needs uv.
type install struct {
	Installer
	uv *uv
	// scratch is its own folder.
	scratch string
	// building has the keys of the wheels whose builds wait for this install, the outermost first.
	building []string
}

// do gives work an install, and cleans up after it.
func (in Installer) do(ctx context.Context, building []string, work func(context.Context, *install) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, &UnavailableError{fmt.Sprintf("the install took over %v: ask for fewer packages at once", Timeout)})
	defer cancel()
	if diedBeforeBoot(in.join(scratchDir)) {
		if err := Collect(in.Dir, time.Time{}, nil); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(in.join(busyLock)), 0o700); err != nil {
		return err
	}
	busy := flock.New(in.join(busyLock))
	defer busy.Close()
	if _, err := busy.TryRLockContext(ctx, lockPoll); err != nil {
		return err
	}
	for _, dir := range []string{environmentsDir, wheelsDir, scratchDir, locksDir} {
		if err := os.MkdirAll(in.join(dir), 0o700); err != nil {
			return err
		}
	}

	i := &install{Installer: in, scratch: in.join(scratchDir, rand.Text()), building: building}
	defer func() { _ = os.RemoveAll(i.scratch) }()
	err := i.findUV(ctx)
	if err == nil {
		err = work(ctx, i)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

const lockPoll = 20 * time.Millisecond

// lock keeps others from making the thing that has this key at the same time.
func (i *install) lock(ctx context.Context, key string) (*flock.Flock, error) {
	lock := flock.New(i.join(locksDir, key))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		i.Progress("waiting for another install of the same packages")
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	return lock, err
}

// write makes a file of lines in the scratch folder, and returns its path.
func (i *install) write(name string, lines []string) (string, error) {
	path := filepath.Join(i.scratch, name)
	return path, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

func isUnavailable(err error) bool { return errors.As(err, new(*UnavailableError)) }
