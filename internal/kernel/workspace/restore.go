package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/dormouse/dormouse/store"
)

// Restore replaces dir with the files of w, whole or not at all. A file whose pieces are missing or
// damaged, or that no workspace could hold, costs only itself, and its path is in lost. After a
// crash, dir is the old tree, the new one, or missing. Only one Restore of a dir may run at a time.
func Restore(ctx context.Context, dir string, w store.Workspace, blobs Blobs) (lost []string, err error) {
	if lost, err = restore(ctx, filepath.Clean(dir), w.Files, blobs); err != nil {
		return nil, fmt.Errorf("restore the workspace: %w", err)
	}
	return lost, nil
}

func restore(ctx context.Context, dir string, files []store.File, blobs Blobs) ([]string, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return nil, err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	name := filepath.Base(dir)
	fresh, stale := "."+name+".new", "."+name+".old"
	tidy := func() error { return errors.Join(removeTree(parent, fresh), removeTree(parent, stale)) }
	if err := tidy(); err != nil {
		return nil, err
	}
	defer func() { _ = tidy() }() // What it leaves, the next one clears.

	lost, err := add(ctx, filepath.Join(parent.Name(), fresh), files, blobs)
	if err != nil {
		return nil, err
	}
	if err := parent.Rename(name, stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := parent.Rename(fresh, name); err != nil {
		_ = parent.Rename(stale, name) // There may have been nothing to put back.
		return nil, err
	}
	return lost, nil
}

// Add writes files into dir, which it makes if need be. Each arrives whole or not at all, and
// replaces whatever has its name, except that a folder joins a folder. The paths of those that
// cannot be written are in lost. An error is one that a retry may mend, such as a full disk.
func Add(ctx context.Context, dir string, files []store.File, blobs Blobs) (lost []string, err error) {
	if lost, err = add(ctx, dir, files, blobs); err != nil {
		return nil, fmt.Errorf("add files to the workspace: %w", err)
	}
	return lost, nil
}

func add(ctx context.Context, dir string, files []store.File, blobs Blobs) (lost []string, _ error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := openWorkspace(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var folders []store.File
	for _, file := range files {
		switch err := place(ctx, root, file, blobs); {
		case mendable(err):
			return nil, err
		case err != nil:
			lost = append(lost, file.Path)
		case file.Mode.IsDir():
			folders = append(folders, file)
		}
	}
	// Folders are finished last, the deepest first: writing in one needs its permission, and moves its time.
	slices.SortStableFunc(folders, func(a, b store.File) int { return byPath(b, a) })
	for _, folder := range folders {
		err := errors.Join(root.Chtimes(folder.Path, folder.ModTime, folder.ModTime), root.Chmod(folder.Path, folder.Mode.Perm()))
		if mendable(err) {
			return nil, err
		}
	}
	return lost, nil
}

func place(ctx context.Context, root *os.Root, file store.File, blobs Blobs) error {
	if err := errors.Join(ctx.Err(), check(file)); err != nil {
		return err
	}
	if file.Mode.IsDir() {
		return forceFolder(root, file.Path)
	}
	if file.Size > MaxBytes {
		return errTooLarge
	}
	if err := forceFolder(root, path.Dir(file.Path)); err != nil {
		return err
	}
	part := partBeside(file.Path)
	defer root.Remove(part) //nolint:errcheck // It is gone if all went well.
	var err error
	if isLink(file) {
		err = root.Symlink(file.Link, part)
	} else if err = writeNew(root, part, file, stored(ctx, file, blobs)); err == nil {
		err = root.Chmod(part, file.Mode.Perm())
	}
	if err != nil {
		return err
	}
	if there, err := root.Lstat(file.Path); err == nil && there.IsDir() {
		if err := removeTree(root, file.Path); err != nil {
			return err
		}
	}
	return root.Rename(part, file.Path)
}

// forceFolder makes name, and each of its parents, a real folder that can be written in.
func forceFolder(root *os.Root, name string) error {
	if name == "." {
		return nil
	}
	if err := forceFolder(root, path.Dir(name)); err != nil {
		return err
	}
	switch there, err := root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !there.IsDir():
		if err := root.Remove(name); err != nil {
			return err
		}
	case there.Mode()&0o700 != 0o700:
		return root.Chmod(name, there.Mode().Perm()|0o700)
	default:
		return nil
	}
	return root.Mkdir(name, 0o755)
}

// removeTree is RemoveAll for a tree in which a cell may have left read-only folders.
func removeTree(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	unlock(root, name)
	return root.RemoveAll(name)
}

// unlock makes the folders of a tree writable, as far as it can.
func unlock(root *os.Root, name string) {
	if there, err := root.Lstat(name); err != nil || !there.IsDir() || root.Chmod(name, 0o700) != nil {
		return
	}
	folder, err := root.OpenRoot(name + "/.")
	if err != nil {
		return
	}
	defer folder.Close()
	names, _ := readNames(folder, nil, -1)
	for _, name := range names {
		unlock(folder, name)
	}
}
