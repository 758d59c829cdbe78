package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/dormouse/dormouse/store"
)

var (
	errSpecial  = errors.New("it is a pipe, socket or device")
	errNotUTF8  = errors.New("its name or target is not UTF-8")
	errLongPath = fmt.Errorf("its path or target is longer than %d bytes", maxPathBytes)
	errReplaced = errors.New("it was replaced while it was read")
)

// tooManyError is the limit on entries that a walk has reached.
type tooManyError int

func (e tooManyError) Error() string {
	return fmt.Sprintf("some or all of it is past the limit of %d files", int(e))
}

// tooLargeError is the limit on bytes that a file would pass.
type tooLargeError int64

func (e tooLargeError) Error() string {
	return fmt.Sprintf("it is past the limit of %d GiB in all", int64(e)>>30)
}

// An entry is something that a walk has found.
type entry struct {
	store.File
	folder *os.Root
	info   fs.FileInfo
}

// open opens a regular file, if it is still the one that was found.
func (e entry) open() (*os.File, error) {
	file, err := e.folder.OpenFile(e.info.Name(), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() || !os.SameFile(e.info, now) {
		_ = file.Close()
		return nil, errReplaced
	}
	return file, nil
}

// A walk visits a tree level by level, so that a limit costs the depths of a package cache before
// it costs the report beside it.
type walk struct {
	root  *os.Root
	visit func(entry) error
	// folder is [Given.Folder]. A cache of Python's that came with it is visited like any other folder.
	folder []store.File
	// Up to limit entries may be looked at, and seen have been.
	limit, seen int
	folders     []entry
	leftOut     reasons
}

// under visits all that is in a folder. An error that is not [retryable] costs only its entry.
func (w *walk) under(ctx context.Context, top string) error {
	if err := w.list(ctx, entry{File: store.File{Path: top}}); errors.As(err, new(tooManyError)) {
		w.leftOut.add(top, err)
	} else if err != nil {
		return err
	}
	for len(w.folders) > 0 {
		folder := w.folders[0]
		w.folders = w.folders[1:]
		if err := w.leaveOut(folder.Path, w.list(ctx, folder)); err != nil {
			return err
		}
	}
	return nil
}

// leaveOut notes why an entry is left out. It returns only an error that is [retryable].
func (w *walk) leaveOut(name string, err error) error {
	if err == nil || retryable(err) {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) { // What has just been deleted is not missed.
		w.leftOut.add(name, err)
	}
	return nil
}

func (w *walk) list(ctx context.Context, e entry) error {
	folder, err := w.root.OpenRoot(e.Path + "/.") // With the dot, only a folder opens, and never a pipe.
	if err != nil {
		return err
	}
	defer folder.Close()
	names, err := readNames(folder, e.info, w.limit-w.seen+1)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if w.seen == w.limit {
			return tooManyError(w.limit)
		}
		w.seen++
		name = path.Join(e.Path, name)
		if w.skips(name) {
			continue
		}
		if err := w.leaveOut(name, w.take(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) skips(name string) bool {
	base := path.Base(name)
	if base == "__pycache__" {
		_, given := Find(w.folder, name)
		return !given
	}
	return strings.HasPrefix(base, PartPrefix)
}

// readNames returns up to limit names, sorted. If found is set, the folder must still be that one.
func readNames(folder *os.Root, found fs.FileInfo, limit int) ([]string, error) {
	dir, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if found != nil {
		if now, err := dir.Stat(); err != nil || !os.SameFile(found, now) {
			return nil, errReplaced
		}
	}
	names, err := dir.Readdirnames(limit)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func (w *walk) take(folder *os.Root, name string) error {
	e, err := describe(folder, name)
	if err != nil {
		return err
	}
	if err := w.visit(e); err != nil {
		return err
	}
	if e.Mode.IsDir() {
		w.folders = append(w.folders, e)
	}
	return nil
}

// describe looks at the last element of name, which is in folder.
func describe(folder *os.Root, name string) (entry, error) {
	info, err := folder.Lstat(path.Base(name))
	if err != nil {
		return entry{}, err
	}
	file := store.File{Path: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm)}
	switch file.Mode.Type() {
	case 0:
		file.Size = info.Size()
		file.ModTime = Keepable(info.ModTime())
		file.Stamp = stamp(info)
	case fs.ModeDir:
		file.ModTime = Keepable(info.ModTime())
	case fs.ModeSymlink:
		file.Link, err = folder.Readlink(info.Name())
		if err != nil {
			return entry{}, err
		}
	}
	return entry{file, folder, info}, Check(file)
}

// Check refuses a file that a workspace cannot keep.
func Check(file store.File) error {
	switch {
	case !utf8.ValidString(file.Path) || !utf8.ValidString(file.Link):
		return errNotUTF8
	case len(file.Path) > maxPathBytes || len(file.Link) > maxPathBytes:
		return errLongPath
	case !fs.ValidPath(file.Path) || file.Path == "." || file.Size < 0:
		return fs.ErrInvalid
	case !file.Mode.IsRegular() && !file.Mode.IsDir() && !IsLink(file):
		return errSpecial
	}
	return nil
}

// Keepable returns the zero time for one that could not be set again, or written as JSON.
func Keepable(t time.Time) time.Time {
	if !time.Unix(0, t.UnixNano()).Equal(t) {
		return time.Time{}
	}
	return t.UTC()
}

// reasons says what was left out, and why, in bounded space.
type reasons struct {
	named []string
	more  int
}

func (r *reasons) add(name string, why error) {
	if len(r.named) == maxLeftOut {
		r.more++
		return
	}
	if failure, ok := errors.AsType[*fs.PathError](why); ok {
		why = failure.Err
	}
	r.named = append(r.named, fmt.Sprintf("%s (%v)", shownName(name), why))
}

func (r *reasons) lines() []string {
	if r.more > 0 {
		return append(r.named, fmt.Sprintf(andMore, r.more))
	}
	return r.named
}

const andMore = "and %d more"

// HoldsData reports whether a line of [store.Workspace.LeftOut] may be about something with content. A pipe,
// a socket and a device have none, so a copy that lacks only those is whole.
func HoldsData(line string) bool { return !strings.HasSuffix(line, fmt.Sprintf("(%v)", errSpecial)) }

func shownName(name string) string { return fmt.Sprintf("%.200s", strings.ToValidUTF8(name, "\uFFFD")) }

// MayConcern reports whether a line of [store.Workspace.LeftOut] may be about name, something in it, or a folder above it.
func MayConcern(line, name string) bool {
	if _, err := fmt.Sscanf(line, andMore, new(int)); err == nil || line == lostPage || strings.HasPrefix(line, shownName(name+"/")) {
		return true
	}
	for ; !strings.HasPrefix(line, shownName(name)+" ("); name = path.Dir(name) {
		if name == path.Dir(name) {
			return false
		}
	}
	return true
}
