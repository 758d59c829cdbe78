// Package outfile writes the file that a user names for a command's result, whole or not at all. It
// never replaces a pipe, a device or a file that the shell has opened, and knows nothing of what is written.
package outfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Path names a file for results. It is empty if the user named none.
type Path string

// Stdout is the path of standard output, which the caller writes to itself.
const Stdout Path = "-"

// Named reports whether there is a file to write, other than standard output.
func (p Path) Named() bool { return p != "" && p != Stdout }

// OrStdout returns [Stdout] if the path leads there by any name, and else the path. Standard output may
// be a file that the shell has opened, which must not be replaced.
func (p Path) OrStdout() Path {
	if p.leadsTo(os.Stdout) {
		return Stdout
	}
	return p
}

func (p Path) leadsTo(file *os.File) bool {
	named, err := os.Stat(string(p))
	open, openErr := file.Stat()
	return p.Named() && err == nil && openErr == nil && os.SameFile(named, open)
}

// Stream reports whether the file is a pipe, a device, or one that the shell has opened. Such a file
// can be neither read back nor replaced, and so is only added to.
func (p Path) Stream() bool {
	info, err := os.Stat(string(p))
	return err == nil && (!info.Mode().IsRegular() || p.leadsTo(os.Stderr) ||
		strings.HasPrefix(string(p), "/dev/fd/") || strings.HasPrefix(string(p), "/proc/self/fd/"))
}

// Check refuses, before any work is paid for, a file that cannot be written or is one of the inputs.
func (p Path) Check(inputs ...string) error {
	if !p.Named() {
		return nil
	}
	if info, err := os.Stat(string(p)); err == nil {
		if info.IsDir() {
			return fmt.Errorf("%s is a folder: name a file", p)
		}
		for _, input := range inputs {
			if other, err := os.Stat(input); err == nil && info.Mode().IsRegular() && os.SameFile(info, other) {
				return fmt.Errorf("%s is an input of this run: name another file", p)
			}
		}
		if p.Stream() {
			return nil // Opening a pipe to try it would end what its reader reads.
		}
		file, err := os.OpenFile(string(p), os.O_WRONLY, 0)
		if err != nil {
			return p.unwritable(err)
		}
		_ = file.Close()
	}
	draft, _, err := p.draft()
	if err != nil {
		return p.unwritable(err)
	}
	return errors.Join(draft.Close(), os.Remove(draft.Name()))
}

func (p Path) unwritable(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot write %s: %w: name a file that you may write, in a folder that exists", p, err)
}

// draft makes an empty file beside the one that it is to replace, which may be behind a link.
func (p Path) draft() (_ *os.File, target string, _ error) {
	target, err := filepath.EvalSymlinks(string(p))
	if err != nil {
		target = string(p)
	}
	folder, _ := filepath.Split(target)
	file, err := os.OpenFile(folder+".dormouse-"+rand.Text()[:8], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, target, err
}

// Write gives the file what fill writes: all of it or, if fill fails, none. A stream gets it as it comes.
func (p Path) Write(fill func(io.Writer) error) error {
	if p.leadsTo(os.Stderr) {
		return Buffered(os.Stderr, fill)
	}
	if p.Stream() {
		file, err := p.Append()
		if err != nil {
			return err
		}
		return errors.Join(Buffered(file, fill), file.Close())
	}
	draft, target, err := p.draft()
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if old, err := os.Stat(target); err == nil {
		_ = draft.Chmod(old.Mode().Perm()) // Some file systems have no modes.
	}
	if err := errors.Join(Buffered(draft, fill), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), target)
}

// Append opens the file, which must exist, to add to its end.
func (p Path) Append() (*os.File, error) { return os.OpenFile(string(p), os.O_WRONLY|os.O_APPEND, 0) }

// Contents returns what [Path.Write] would destroy.
func (p Path) Contents() ([]byte, error) {
	if !p.Named() || p.Stream() {
		return nil, nil
	}
	data, err := os.ReadFile(string(p))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// SetAside copies the file to the first free name of FILE.1, FILE.2 and so on, and returns that name.
func (p Path) SetAside() (string, error) {
	data, err := p.Contents()
	if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.%d", p, n)
		file, err := os.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err == nil {
			_, err = file.Write(data)
			err = errors.Join(err, file.Sync(), file.Close())
		}
		if err != nil {
			return "", fmt.Errorf("keep a copy of %s: %w", p, err)
		}
		return aside, nil
	}
}

// Is reports whether two paths name one file, which need not exist yet.
func (p Path) Is(other Path) bool {
	return p.Named() && other.Named() && resolved(string(p)) == resolved(string(other))
}

// Inside reports whether the file, which need not exist yet, is in a folder or below it.
func (p Path) Inside(folder string) bool {
	relative, err := filepath.Rel(resolved(folder), resolved(string(p)))
	return p.Named() && err == nil && filepath.IsLocal(relative)
}

// resolved returns a path as an absolute one with no links, even if its last part does not exist.
func resolved(path string) string {
	path, _ = filepath.Abs(path) // It fails only with no working folder, and then so does all else.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}

// Buffered gives w what fill writes, in few large writes.
func Buffered(w io.Writer, fill func(io.Writer) error) error {
	buffer := bufio.NewWriter(w)
	if err := fill(buffer); err != nil {
		return err
	}
	return buffer.Flush()
}
