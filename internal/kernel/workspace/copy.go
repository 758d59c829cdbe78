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
	"syscall"

	"github.com/dormouse/dormouse/store"
)

// A Folder is the path of a workspace that is read where it lies.
type Folder string

// List returns the file of that name, or the folder with all that is in it, without their content.
// The name "." gives everything, also past the limits of a snapshot. The error wraps [fs.ErrNotExist]
// if there is no such name.
func (f Folder) List(ctx context.Context, name string) (store.Workspace, error) {
	root, err := os.OpenRoot(string(f) + "/.")
	if err != nil {
		return store.Workspace{}, err
	}
	defer root.Close()
	var files []store.File
	w := walk{root: root, limit: maxListed, visit: func(e entry) error {
		files = append(files, e.File)
		return nil
	}}
	if name != "." {
		top, err := find(root, name)
		if err != nil || !top.Mode.IsDir() {
			return store.Workspace{Files: []store.File{top}}, err
		}
		files = append(files, top)
	}
	if err := w.under(ctx, name); err != nil {
		return store.Workspace{}, err
	}
	slices.SortFunc(files, byPath)
	return store.Workspace{Files: files, LeftOut: w.leftOut.lines()}, nil
}

// find describes name. As in a snapshot, there is nothing behind a link.
func find(root *os.Root, name string) (store.File, error) {
	parent := path.Dir(name)
	if !fs.ValidPath(name) {
		return store.File{}, fs.ErrNotExist
	}
	if parent != "." {
		if above, err := find(root, parent); err != nil || !above.Mode.IsDir() {
			return store.File{}, fs.ErrNotExist
		}
	}
	folder, err := root.OpenRoot(parent + "/.")
	if err != nil {
		return store.File{}, err
	}
	defer folder.Close()
	e, err := describe(folder, name)
	return e.File, err
}

// Read writes the content of a listed file to w. Of one that has grown, it gives the listed size.
func (f Folder) Read(ctx context.Context, file store.File, w io.Writer) error {
	root, err := os.OpenRoot(string(f) + "/.")
	if err != nil {
		return err
	}
	defer root.Close()
	r, err := root.OpenFile(file.Path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer r.Close()
	if now, err := r.Stat(); err != nil || !now.Mode().IsRegular() {
		return errReplaced
	}
	for left := file.Size; left > 0 && ctx.Err() == nil; left -= BlobBytes {
		if _, err := io.CopyN(w, r, min(left, BlobBytes)); errors.Is(err, io.EOF) {
			return errReplaced
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Export makes one of a workspace's files or folders in a folder of the user's, under its Path. It
// gets a file's content from write, and the file arrives whole or not at all. Export replaces only
// a regular file, and makes no link: one that a cell chose could point at anything of the user's.
func Export(dest *os.Root, file store.File, write func(io.Writer) error) error {
	if !fs.ValidPath(file.Path) {
		return fs.ErrInvalid
	}
	if file.Mode.IsDir() {
		return dest.MkdirAll(file.Path, 0o777)
	}
	if !file.Mode.IsRegular() {
		return errors.New("it is not a regular file")
	}
	if err := dest.MkdirAll(path.Dir(file.Path), 0o777); err != nil {
		return err
	}
	if there, err := dest.Lstat(file.Path); err == nil && !there.Mode().IsRegular() {
		return fmt.Errorf("%s is there already, and is not a regular file: move it, or copy to another place", path.Join(dest.Name(), file.Path))
	}
	part := partBeside(file.Path)
	defer dest.Remove(part) //nolint:errcheck // It is gone if all went well.
	file.Mode |= 0o600
	if err := writeNew(dest, part, file, write); err != nil {
		return err
	}
	return dest.Rename(part, file.Path)
}
