package starter

import (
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

	"github.com/dormouse/dormouse/store"
)

// What one upload may hold. A workspace keeps no more.
const (
	MaxFiles     = 10_000
	MaxFileBytes = 2 << 30
)

// Upload stores files and folders for the session's workspace, where each will have its base name.
// It returns the value for [api.TurnInput.FilesBlob]. A link that is named is followed, and one
// inside a folder stays a link. What [CheckFiles] refuses is refused before anything is stored.
func (c *Client) Upload(ctx context.Context, session string, paths ...string) (filesBlob string, _ error) {
	if err := CheckName(session); err != nil {
		return "", err
	}
	found, err := survey(paths)
	if err != nil || len(found) == 0 {
		return "", err
	}
	files := make([]store.File, len(found))
	for i, local := range found {
		if files[i], err = c.upload(ctx, session, local); err != nil {
			return "", fmt.Errorf("hand in %s: %w", local.source, err)
		}
	}
	list, err := json.Marshal(files)
	if err != nil {
		return "", fmt.Errorf("list the files: %w", err)
	}
	return c.store.PutBlob(ctx, session, list)
}

func (c *Client) upload(ctx context.Context, session string, local localFile) (store.File, error) {
	file := local.File
	if !file.Mode.IsRegular() {
		return file, nil
	}
	r, err := os.Open(local.source)
	if err != nil {
		return file, err
	}
	defer r.Close()
	file, err = store.PutFile(ctx, c.store, session, file, r)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it shrank while it was read: try again")
	}
	return file, err
}

// CheckFiles returns an [ErrInvalid] if a path is missing or cannot be read, if two have one base
// name, or if together they hold more than [MaxFiles] or [MaxFileBytes].
func CheckFiles(paths ...string) error {
	_, err := survey(paths)
	return err
}

type localFile struct {
	store.File
	source string
}

// An inventory is what a survey has found so far.
type inventory struct {
	files []localFile
	bytes int64
}

func survey(paths []string) ([]localFile, error) {
	var all inventory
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
			return nil, fmt.Errorf("%w: the root folder cannot be handed in: name a folder in it", ErrInvalid)
		}
		if other, taken := sources[name]; taken {
			return nil, fmt.Errorf("%w: %q and %q would both be %q in the workspace: rename one, or hand in their folders", ErrInvalid, other, source, name)
		}
		sources[name] = source
		if err := all.add(source, name, info); err != nil {
			return nil, err
		}
	}
	return all.files, nil
}

func (in *inventory) add(source, name string, info fs.FileInfo) (err error) {
	file := store.File{Path: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm), ModTime: info.ModTime().UTC()}
	var entries []fs.DirEntry
	switch file.Mode.Type() { // The copy is the agent's own, so it may always write to it.
	case 0:
		file.Mode, file.Size = file.Mode|0o600, info.Size()
		err = syscall.Access(source, mayRead)
	case fs.ModeDir:
		file.Mode |= 0o700
		entries, err = os.ReadDir(source)
	case fs.ModeSymlink:
		file.Link, err = os.Readlink(source)
	default:
		return fmt.Errorf("%w: %q is a pipe, socket or device: hand in only files and folders", ErrInvalid, source)
	}
	in.files, in.bytes = append(in.files, localFile{file, source}), in.bytes+file.Size
	switch {
	case err != nil:
		return unreadable(source, err)
	case !utf8.ValidString(name) || !utf8.ValidString(file.Link):
		return fmt.Errorf("%w: the name or target of %q is not UTF-8: rename it", ErrInvalid, source)
	case len(in.files) > MaxFiles:
		return fmt.Errorf("%w: %q is past the limit of %d files: hand in fewer, or an archive", ErrInvalid, source, MaxFiles)
	case in.bytes > MaxFileBytes:
		return fmt.Errorf("%w: %q is past the limit of %d GiB in all: let cells read it where it is, with --allow-read", ErrInvalid, source, MaxFileBytes>>30)
	}
	for _, entry := range entries {
		child := source + "/" + entry.Name() // Not Join, which would take ".." after a link for its parent.
		info, err := entry.Info()
		if err != nil {
			return unreadable(child, err)
		}
		if err := in.add(child, path.Join(name, entry.Name()), info); err != nil {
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
	return fmt.Errorf("%w: cannot read %q: %w: check the path", ErrInvalid, source, err)
}
