package blobfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// PutLocal stores files and folders of this machine under a session's blobs, each path with its base name. A link that
// is named is followed, and one inside a folder stays a link. It stores nothing if [CheckLocal] would refuse the paths.
func PutLocal(ctx context.Context, blobs store.Blobs, session string, paths ...string) ([]store.File, error) {
	found, err := listLocal(paths)
	if err != nil {
		return nil, err
	}
	var files []store.File
	for _, local := range found {
		file, err := local.put(ctx, blobs, session)
		if err != nil {
			return nil, fmt.Errorf("hand in %s: %w", local.source, err)
		}
		files = append(files, file)
	}
	return files, nil
}

// CheckLocal returns an [limits.ErrInvalid] if a path is missing or cannot be read, if two have one base
// name, or if together they hold more than [workspace.MaxFiles] or [workspace.MaxBytes].
func CheckLocal(paths ...string) error {
	_, err := listLocal(paths)
	return err
}

type localFile struct {
	store.File
	source string
}

func (f localFile) put(ctx context.Context, blobs store.Blobs, session string) (store.File, error) {
	if !f.Mode.IsRegular() {
		return f.File, nil
	}
	r, err := os.Open(f.source)
	if err != nil {
		return f.File, err
	}
	defer r.Close()
	file, err := Put(ctx, blobs, session, f.File, r)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it shrank while it was read: try again")
	}
	return file, err
}

// A listing is the files that have been found so far, and their total size.
type listing struct {
	files []localFile
	bytes int64
}

func listLocal(paths []string) ([]localFile, error) {
	var all listing
	sources := map[string]string{}
	for _, source := range paths {
		info, err := os.Stat(source)
		if err != nil {
			return nil, unreadable(source, err)
		}
		absolute, err := filepath.Abs(source)
		if err != nil {
			return nil, err
		}
		name := filepath.Base(absolute)
		if name == "/" {
			return nil, fmt.Errorf("%w: the root folder cannot be handed in: name a folder in it", limits.ErrInvalid)
		}
		if other, taken := sources[name]; taken {
			return nil, fmt.Errorf("%w: %q and %q would both be %q in the workspace: rename one, or hand in their folders", limits.ErrInvalid, other, source, name)
		}
		sources[name] = source
		if err := all.add(source, name, info); err != nil {
			return nil, err
		}
	}
	return all.files, nil
}

func (l *listing) add(source, name string, info fs.FileInfo) (err error) {
	file := store.File{Path: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm), ModTime: info.ModTime().UTC()}
	var entries []fs.DirEntry
	switch file.Mode.Type() { // The copy is the agent's own, so it may always write to it.
	case 0:
		file.Mode |= 0o600
		file.Size = info.Size()
		err = syscall.Access(source, mayRead)
	case fs.ModeDir:
		file.Mode |= 0o700
		entries, err = os.ReadDir(source)
	case fs.ModeSymlink:
		file.Link, err = os.Readlink(source)
	default:
		return fmt.Errorf("%w: %q is a pipe, socket or device: hand in only files and folders", limits.ErrInvalid, source)
	}
	l.files = append(l.files, localFile{file, source})
	l.bytes += file.Size
	switch {
	case err != nil:
		return unreadable(source, err)
	case !utf8.ValidString(name) || !utf8.ValidString(file.Link):
		return fmt.Errorf("%w: the name or target of %q is not UTF-8: rename it", limits.ErrInvalid, source)
	case len(l.files) > workspace.MaxFiles:
		return fmt.Errorf("%w: %q is past the limit of %d files: hand in fewer, or an archive", limits.ErrInvalid, source, workspace.MaxFiles)
	case l.bytes > workspace.MaxBytes:
		return fmt.Errorf("%w: %q is past the limit of %d GiB in all: let cells read it where it is, with --allow-read", limits.ErrInvalid, source, workspace.MaxBytes>>30)
	}
	for _, entry := range entries {
		child := source + "/" + entry.Name() // Not Join, which would take ".." after a link for its parent.
		info, err := entry.Info()
		if err != nil {
			return unreadable(child, err)
		}
		if err := l.add(child, path.Join(name, entry.Name()), info); err != nil {
			return err
		}
	}
	return nil
}

// mayRead is R_OK of access(2).
const mayRead = 4

func unreadable(source string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%w: cannot read %q: %w: check the path", limits.ErrInvalid, source, err)
}
