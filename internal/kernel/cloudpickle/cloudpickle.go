// Package cloudpickle installs the one Python package that dormouse needs, at its pinned version.
// Snapshots use it to save the functions and classes that cells define.
package cloudpickle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const (
	// Version is the pin. The kernel's pickler.py has it too.
	Version = "3.1.3"

	wheelHash = "sha256:1654f4f18e416447210a63c5c25a135d65a292156aa5fa519dfa4baf7726dddb"

	// installTimeout bounds an Install, with its wait for another's attempt.
	installTimeout = 30 * time.Second
	// retryAfter keeps a machine that is offline from running pip for every kernel.
	retryAfter = 10 * time.Minute
)

// A Cache is a folder that holds the package, or will. Any number of processes may share one.
type Cache string

// Dir is the folder to import from. It holds nothing but cloudpickle, and is there whole or not at all.
func (c Cache) Dir() string { return filepath.Join(string(c), "cloudpickle-"+Version) }

// Installed reports whether Dir is there.
func (c Cache) Installed() bool {
	_, err := os.Stat(filepath.Join(c.Dir(), "cloudpickle", "__init__.py"))
	return err == nil
}

// Failure returns the error of the last attempt, until it is time for another.
func (c Cache) Failure() error {
	if info, err := os.Stat(c.failure()); err == nil && time.Since(info.ModTime()) < retryAfter {
		why, _ := os.ReadFile(c.failure())
		return errors.New(string(why))
	}
	return nil
}

func (c Cache) failure() string { return c.Dir() + ".failed" }

// Install fills Dir with the interpreter's pip, unless that is done or has lately failed. Callers
// that come together share one attempt.
func (c Cache) Install(ctx context.Context, python string) error {
	if c.Installed() {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return err
	}
	lock := flock.New(c.Dir() + ".lock")
	defer lock.Close()
	if _, err := lock.TryLockContext(bounded, 20*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another install: %w", err)
	}
	if c.Installed() {
		return nil
	}
	if err := c.Failure(); err != nil {
		return err
	}
	err := c.pip(bounded, python)
	if err != nil && ctx.Err() == nil {
		_ = os.WriteFile(c.failure(), []byte(err.Error()), 0o600) // At worst, pip runs again.
	}
	return err
}

func (c Cache) pip(ctx context.Context, python string) error {
	// Under the lock, a draft can only be that of a process that died.
	stale, _ := filepath.Glob(filepath.Join(string(c), "draft-*"))
	for _, dir := range append(stale, c.Dir()) {
		_ = os.RemoveAll(dir)
	}
	draft, err := os.MkdirTemp(string(c), "draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	pin := fmt.Appendf(nil, "cloudpickle==%s --hash=%s\n", Version, wheelHash)
	if err := os.WriteFile(filepath.Join(draft, "pin.txt"), pin, 0o600); err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, python, "-m", "pip", "install", "--requirement=pin.txt", "--target=target",
		"--require-hashes", "--only-binary=:all:", "--no-deps",
		"--retries=1", "--timeout=10", "--no-input", "--quiet", "--disable-pip-version-check")
	cmd.Dir = draft
	// The user's index and proxy apply, but not their settings for where packages may go.
	cmd.Env = append(os.Environ(), "PIP_USER=0", "PIP_REQUIRE_VIRTUALENV=0", "TMPDIR="+draft)
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); ctx.Err() != nil {
		return fmt.Errorf("pip did not finish in %s: %w", installTimeout, ctx.Err())
	} else if err != nil {
		out = bytes.TrimSpace(out)
		return fmt.Errorf("pip: %w (%s)", err, out[bytes.LastIndexByte(out, '\n')+1:])
	}
	return os.Rename(filepath.Join(draft, "target"), c.Dir())
}
