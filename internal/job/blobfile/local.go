package blobfile

import (
	"bytes"
	"context"
	"encoding/json"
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

// MaxFiles is the most files, folders and links that one message hands in. Its event lists them all.
const MaxFiles = 10_000

// listWithFolder is what [PutLocal] stores if there is a folder. Without one, it stores the files alone.
type listWithFolder struct {
	Files  []store.File  `json:"files,omitempty"`
	Folder *store.Folder `json:"folder"`
}

// PutLocal stores files and folders of this machine under a session's blobs, each path with its base name. A link that
// is named is followed, and one inside a folder stays a link. It stores nothing if [CheckLocal] would refuse the paths.
// It returns the blob that lists them and the folder, which may be nil, or "" if there is nothing to list.
func PutLocal(ctx context.Context, blobs store.Blobs, session string, folder *store.Folder, paths ...string) (string, error) {
	found, err := listLocal(paths)
	if err != nil {
		return "", err
	}
	var files []store.File
	for _, local := range found {
		file, err := local.put(ctx, blobs, session)
		if err != nil {
			return "", fmt.Errorf("hand in %s: %w", local.source, err)
		}
		files = append(files, file)
	}
	return putList(ctx, Session{blobs, session}, files, folder)
}

func putList(ctx context.Context, to Session, files []store.File, folder *store.Folder) (string, error) {
	if len(files) == 0 && folder == nil {
		return "", nil
	}
	var list any = files
	if folder != nil {
		list = listWithFolder{files, folder}
	}
	data, err := json.Marshal(list)
	if err != nil {
		return "", fmt.Errorf("list the files: %w", err)
	}
	return to.Put(ctx, data)
}

// ParseList reads the blob that [PutLocal] returned.
func ParseList(data []byte) ([]store.File, *store.Folder, error) {
	var list listWithFolder
	var into any = &list.Files
	if bytes.HasPrefix(data, []byte("{")) {
		into = &list
	}
	if err := json.Unmarshal(data, into); err != nil {
		return nil, nil, err
	}
	return list.Files, list.Folder, nil
}

// CheckLocal returns an [limits.ErrInvalid] if a path is missing or cannot be read, if two have one base
// name, or if together they hold more than [MaxFiles] or [workspace.MaxBytes].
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
			return nil, Unreadable(source, err)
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

// Describe returns a file of this machine as the workspace is to have it, under a name and without its content.
func Describe(source, name string, info fs.FileInfo) (file store.File, err error) {
	file = store.File{Path: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm), ModTime: workspace.Keepable(info.ModTime())}
	switch file.Mode.Type() { // The copy is the agent's own, so it may always write to it.
	case 0:
		file.Mode |= 0o600
		file.Size = info.Size()
		err = syscall.Access(source, mayRead)
	case fs.ModeDir:
		file.Mode |= 0o700
	case fs.ModeSymlink:
		file.Link, err = os.Readlink(source)
	}
	return file, err
}

func (l *listing) add(source, name string, info fs.FileInfo) error {
	if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return fmt.Errorf("%w: %q is a pipe, socket or device: hand in only files and folders", limits.ErrInvalid, source)
	}
	file, err := Describe(source, name, info)
	var entries []fs.DirEntry
	if info.IsDir() {
		entries, err = os.ReadDir(source)
	}
	l.files = append(l.files, localFile{file, source})
	l.bytes += file.Size
	switch {
	case err != nil:
		return Unreadable(source, err)
	case !utf8.ValidString(name) || !utf8.ValidString(file.Link):
		return fmt.Errorf("%w: the name or target of %q is not UTF-8: rename it", limits.ErrInvalid, source)
	case len(l.files) > MaxFiles:
		return fmt.Errorf("%w: %q is past the limit of %d files: hand in fewer, an archive, or a folder with --dir", limits.ErrInvalid, source, MaxFiles)
	case l.bytes > workspace.MaxBytes:
		return fmt.Errorf("%w: %q is past the limit of %d GiB in all: let cells read it where it is, with --allow-read", limits.ErrInvalid, source, workspace.MaxBytes>>30)
	}
	for _, entry := range entries {
		child := source + "/" + entry.Name() // Not Join, which would take ".." after a link for its parent.
		info, err := entry.Info()
		if err != nil {
			return Unreadable(child, err)
		}
		if err := l.add(child, path.Join(name, entry.Name()), info); err != nil {
			return err
		}
	}
	return nil
}

// mayRead is R_OK of access(2).
const mayRead = 4

// Unreadable is the [limits.ErrInvalid] for a path that the user gave.
func Unreadable(source string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%w: cannot read %q: %w: check the path", limits.ErrInvalid, source, err)
}
