// Package pinned installs the two Python packages that dormouse itself needs, each at one version and checked by its
// hash. It uses the interpreter's pip, and so the user's own index.
package pinned

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// A Package is one release, which needs no other package.
type Package struct {
	Name, Version string
	// hashes are the SHA-256 of its wheels, and file is one that each of them has.
	hashes []string
	file   string
	// timeout bounds an Install, with its wait for another's attempt.
	timeout time.Duration
	// retryAfter is how long a failure stands.
	retryAfter time.Duration
}

// Cloudpickle saves the functions and classes that cells define. The kernel's pickler.py has its version too.
var Cloudpickle = Package{
	Name: "cloudpickle", Version: "3.1.3", file: "cloudpickle/__init__.py",
	hashes:     []string{"1654f4f18e416447210a63c5c25a135d65a292156aa5fa519dfa4baf7726dddb"},
	timeout:    30 * time.Second,
	retryAfter: 10 * time.Minute, // A machine that is offline must not run pip for every kernel.
}

// UV installs the packages of sessions, where there is no uv on PATH.
var UV = Package{
	Name: "uv", Version: "0.13.0", file: "bin/uv", timeout: 10 * time.Minute,
	hashes: []string{
		"93265932cb2efd1486d4d182211281b3f0b31637e2fc160c4c8d7b15294188d1", // macosx_10_12_x86_64
		"a5f93ae362b751737cecef0bbc0294624be68a843ff9b32d86e6862a26101630", // macosx_11_0_arm64
		"5163a516b9a488bccb4001f727720b775719dfb6dcb144a9bc0ef23e5cfdd269", // manylinux_2_17_aarch64
		"52c7da0fd9056d9551124777ec77de53f0df7017daf8f98a19e947b7837416ed", // manylinux_2_17_x86_64
		"f840e640fe16591f6d71a94e8863707b7ba43c5786d1fe662868a9fb44c53e50", // manylinux_2_28_aarch64
		"5cb956988442f5b1ca281344818a6b9fa296a799d7024cc53ae571d464150ca2", // musllinux_1_1_x86_64
	},
}

// A Cache is a package in a folder that holds it, or will. Any number of processes may share one.
type Cache struct {
	Package
	folder string
}

// In returns the package's cache in a folder.
func (p Package) In(folder string) Cache { return Cache{p, folder} }

// Dir is the folder to import from. It holds nothing but the package, and is there whole or not at all.
func (c Cache) Dir() string { return filepath.Join(c.folder, c.Name+"-"+c.Version) }

// File is the package's main module, or its program.
func (c Cache) File() string { return filepath.Join(c.Dir(), c.file) }

// Installed reports whether Dir is there.
func (c Cache) Installed() bool {
	_, err := os.Stat(c.File())
	return err == nil
}

// Failure returns the error of the last attempt, until it is time for another.
func (c Cache) Failure() error {
	if info, err := os.Stat(c.failure()); err == nil && time.Since(info.ModTime()) < c.retryAfter {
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
	bounded, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if err := os.MkdirAll(c.folder, 0o700); err != nil {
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
	stale, _ := filepath.Glob(filepath.Join(c.folder, c.Name+".draft-*"))
	for _, dir := range append(stale, c.Dir()) {
		_ = os.RemoveAll(dir)
	}
	draft, err := os.MkdirTemp(c.folder, c.Name+".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	pin := fmt.Appendf(nil, "%s==%s --hash=sha256:%s\n", c.Name, c.Version, strings.Join(c.hashes, " --hash=sha256:"))
	if err := os.WriteFile(filepath.Join(draft, "pin.txt"), pin, 0o600); err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, python, "-m", "pip", "install", "--requirement=pin.txt", "--target=target",
		"--require-hashes", "--only-binary=:all:", "--no-deps",
		"--retries=1", "--timeout=10", "--no-input", "--quiet", "--disable-pip-version-check")
	cmd.Dir = draft
	for link := range strings.FieldsSeq(os.Getenv("PIP_FIND_LINKS")) { // A relative one means nothing in the draft.
		if folder, err := filepath.Abs(link); err == nil && !strings.Contains(link, "://") {
			cmd.Args = append(cmd.Args, "--find-links="+folder)
		}
	}
	// The user's index and proxy apply, but not their settings for where packages may go.
	cmd.Env = append(os.Environ(), "PIP_USER=0", "PIP_REQUIRE_VIRTUALENV=0", "TMPDIR="+draft)
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); ctx.Err() != nil {
		return fmt.Errorf("pip did not finish in %s: %w", c.timeout, ctx.Err())
	} else if err != nil {
		out = bytes.TrimSpace(out)
		return fmt.Errorf("pip: %w (%s)", err, WithoutKeys(string(out[bytes.LastIndexByte(out, '\n')+1:])))
	}
	target := filepath.Join(draft, "target")
	if err := SyncTree(target); err != nil {
		return err
	}
	return os.Rename(target, c.Dir())
}

var address = regexp.MustCompile("(https?://)(?:\\S*@)?([\\w.:\\[\\]-]*)[^\\s`'\")]*")

// WithoutKeys cuts each URL in an installer's message down to its host. An index's key may be in any other part.
func WithoutKeys(message string) string { return address.ReplaceAllString(message, "$1$2") }
