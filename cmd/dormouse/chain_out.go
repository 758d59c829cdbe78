package main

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

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
)

// outFile is the path that --out names. It is "-" for standard output.
type outFile string

func (o *outFile) bind(cmd *cobra.Command) {
	cmd.Flags().StringVarP((*string)(o), "out", "o", "", "a `file` that gets the result as JSON or, for a batch, a line of JSON for each row")
}

func (o outFile) named() bool { return o != "" && o != "-" }

// is reports whether the path leads, by whatever name, to an open file.
func (o outFile) is(file *os.File) bool {
	named, err := os.Stat(string(o))
	open, openErr := file.Stat()
	return o.named() && err == nil && openErr == nil && os.SameFile(named, open)
}

// inherited reports whether the path stands for a file that the shell has opened, which must not be replaced.
func (o outFile) inherited() bool {
	return o.is(os.Stderr) || strings.HasPrefix(string(o), "/dev/fd/") || strings.HasPrefix(string(o), "/proc/self/fd/")
}

// check refuses, before any work is paid for, a file that cannot be written or is one of the inputs.
func (o outFile) check(inputs ...string) error {
	if !o.named() {
		return nil
	}
	if info, err := os.Stat(string(o)); err == nil {
		if info.IsDir() {
			return usagef("--out: %s is a folder: name a file", o)
		}
		if !info.Mode().IsRegular() {
			return nil // Opening a pipe to try it would end what its reader reads.
		}
		for _, input := range inputs {
			if other, err := os.Stat(input); err == nil && os.SameFile(info, other) {
				return usagef("--out: %s is an input of this run: name another file", o)
			}
		}
		if o.inherited() {
			return nil
		}
		file, err := os.OpenFile(string(o), os.O_WRONLY, 0)
		if err != nil {
			return o.unwritable(err)
		}
		_ = file.Close()
	}
	draft, _, err := o.draft()
	if err != nil {
		return o.unwritable(err)
	}
	return errors.Join(draft.Close(), os.Remove(draft.Name()))
}

func (o outFile) unwritable(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return usagef("--out: cannot write %s: %w: name a file that you may write, in a folder that exists", o, err)
}

// draft makes an empty file beside the one that it is to replace, which may be behind a link.
func (o outFile) draft() (_ *os.File, target string, err error) {
	if target, err = filepath.EvalSymlinks(string(o)); err != nil {
		target = string(o)
	}
	folder, _ := filepath.Split(target)
	file, err := os.OpenFile(folder+".dormouse-"+rand.Text()[:8], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, target, err
}

// write gives the file what fill writes about a run: all of it or, if that fails, none.
func (o outFile) write(id string, fill func(io.Writer) error) error {
	if err := o.replace(fill); err != nil {
		return fmt.Errorf("write %s: %w\n  nothing is lost; to try again: dormouse chain show %s --out FILE", o, err, render.Quote(id))
	}
	return nil
}

func (o outFile) replace(fill func(io.Writer) error) error {
	if o.is(os.Stderr) {
		return buffered(os.Stderr, fill)
	}
	old, err := os.Stat(string(o))
	exists := err == nil
	if exists && (!old.Mode().IsRegular() || o.inherited()) { // A pipe or a device can only be written in place.
		file, err := os.OpenFile(string(o), os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		return errors.Join(buffered(file, fill), file.Close())
	}
	draft, target, err := o.draft()
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if exists {
		_ = draft.Chmod(old.Mode().Perm()) // Some file systems have no modes.
	}
	if err := errors.Join(buffered(draft, fill), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), target)
}

func buffered(w io.Writer, fill func(io.Writer) error) error {
	buffer := bufio.NewWriter(w)
	if err := fill(buffer); err != nil {
		return err
	}
	return buffer.Flush()
}
