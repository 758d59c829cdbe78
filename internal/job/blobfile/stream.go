package blobfile

import (
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// maxNameBytes is the longest name of one file or folder that the common file systems take.
const maxNameBytes = 255

// ErrTooMuch means that a message's files are past the limits. It is a [limits.ErrInvalid] too.
var ErrTooMuch = limits.Invalidf("a message takes up to %d files and folders, and %d GiB in all: hand in fewer, or an archive", MaxFiles, workspace.MaxBytes>>30)

// IsPath reports whether a workspace could have a file with this path.
func IsPath(name string) bool {
	tooLong := slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > maxNameBytes })
	return workspace.Check(store.File{Path: name}) == nil && !tooLong && !strings.ContainsRune(name, 0)
}

// An Upload is [PutLocal] for files that arrive as streams, whose size is known only at their end. They get no time,
// so that the same files sent again make the same list.
type Upload struct {
	blobs Session
	files []store.File
	modes map[string]fs.FileMode
	bytes int64
}

// NewUpload returns an upload to a session's blobs.
func NewUpload(blobs store.Blobs, session string) *Upload {
	return &Upload{blobs: Session{blobs, session}, modes: map[string]fs.FileMode{}}
}

// Add stores all of r as the file with this path in the workspace. A path that cannot be used is a [limits.ErrInvalid].
func (u *Upload) Add(ctx context.Context, name string, r io.Reader) error {
	file := store.File{Path: name, Mode: 0o644}
	if !IsPath(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return limits.Invalidf(`%.80q cannot be a path in the workspace: give a relative one such as data/orders.csv, with no ".." and no name over %d bytes`, name, maxNameBytes)
	}
	if err := u.reserve(file); err != nil {
		return err
	}
	for {
		piece, err := io.ReadAll(io.LimitReader(r, workspace.BlobBytes))
		if err != nil || len(piece) == 0 {
			u.files[len(u.files)-1] = file
			return err
		}
		file.Size += int64(len(piece))
		u.bytes += int64(len(piece))
		if u.bytes > workspace.MaxBytes {
			return ErrTooMuch
		}
		hash, err := u.blobs.Put(ctx, piece)
		if err != nil {
			return err
		}
		file.Blobs = append(file.Blobs, hash)
	}
}

// reserve lists a file, after the folders that it is in.
func (u *Upload) reserve(file store.File) error {
	switch mode, taken := u.modes[file.Path]; {
	case file.Path == "." || mode.IsDir() && file.Mode.IsDir():
		return nil
	case taken:
		return limits.Invalidf("two things would both be %.80q in the workspace: rename one", file.Path)
	}
	if err := u.reserve(store.File{Path: path.Dir(file.Path), Mode: fs.ModeDir | 0o755}); err != nil {
		return err
	}
	if len(u.files) == MaxFiles {
		return ErrTooMuch
	}
	u.modes[file.Path] = file.Mode
	u.files = append(u.files, file)
	return nil
}

// Finish returns the blob that lists the files, or "" if there are none.
func (u *Upload) Finish(ctx context.Context) (string, error) {
	return putList(ctx, u.blobs, u.files, nil)
}
