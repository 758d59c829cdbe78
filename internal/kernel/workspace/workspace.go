// Package workspace moves a session's files between a folder and a store.
//
// A cell controls the folder, and may be changing it meanwhile. So this package goes into it only
// through an [os.Root], never follows a link, never waits on a pipe, and keeps no setuid bit. It
// trusts a stored list of files no further.
package workspace

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/store"
)

const (
	// BlobBytes is the size of the pieces that files are cut into.
	BlobBytes = 1 << 20
	// MaxBytes is the most that is kept of a workspace, or [MaxFolderBytes] more if it has a folder. A sparse file
	// counts at its full size.
	MaxBytes = 2 << 30

	// maxListed is the most that are listed of a workspace that is read where it lies. It bounds memory.
	maxListed    = 1_000_000
	maxPathBytes = 1024
	// maxLeftOut is how many things are named as left out. The rest are counted.
	maxLeftOut = 20
)

// maxFiles is the most files, folders and links that are kept of one workspace. Only tests change it.
var maxFiles = 500_000

// Blobs is one session's blobs.
type Blobs interface {
	// Has reports whether the blob is known to be stored. It is asked often, and may say no in doubt.
	Has(hash string) bool
	// Put stores data, and returns [store.BlobHash] of it. It may keep data.
	Put(ctx context.Context, data []byte) (string, error)
	// Get returns what was put, or [store.ErrNotFound].
	Get(ctx context.Context, hash string) ([]byte, error)
}

// Written names the regular files of a loaded workspace that cells wrote after the event whose Seq this is, in order.
func Written(w store.Workspace, after int64) []string {
	var names []string
	for _, file := range w.Files {
		if file.Mode.IsRegular() && file.Written > after {
			names = append(names, file.Path)
		}
	}
	slices.Sort(names)
	return names
}

// Under returns the part of a workspace that is the named file, or the named folder with all that is in
// it. Its LeftOut keeps each line that may be about that part.
func Under(w store.Workspace, name string) store.Workspace {
	if name == "." {
		return w
	}
	w.Files = slices.DeleteFunc(slices.Clone(w.Files), func(file store.File) bool { return !strings.HasPrefix(file.Path+"/", name+"/") })
	whole := len(w.Files) > 0 && !w.Files[0].Mode.IsDir()
	w.LeftOut = slices.DeleteFunc(slices.Clone(w.LeftOut), func(line string) bool { return whole || !MayConcern(line, name) })
	return w
}

// IsLink reports whether a file is a symbolic link.
func IsLink(file store.File) bool { return file.Mode.Type() == fs.ModeSymlink }

// A storeError is a failure of the store, and no fault of the file at hand.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

var systemErrors = []error{
	context.Canceled, context.DeadlineExceeded,
	syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM,
}

// retryable reports whether a retry could get past err. Any other error costs only the file that
// met it, so that no cell can make a session's files impossible to save or restore.
func retryable(err error) bool {
	return errors.As(err, new(storeError)) ||
		slices.ContainsFunc(systemErrors, func(target error) bool { return errors.Is(err, target) })
}
