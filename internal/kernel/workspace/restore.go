package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/store"
)

// Restore replaces dir with the files of a loaded w, whole or not at all. A file whose pieces are missing or
// damaged, or that no workspace could hold, costs only itself, and its path is in lost. After a
// crash, dir is the old tree, the new one, or missing. Only one Restore of a dir may run at a time.
func Restore(ctx context.Context, dir string, w store.Workspace, blobs Blobs) (lost []string, err error) {
	lost, err = restore(ctx, filepath.Clean(dir), w.Files, blobs)
	if err != nil {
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
	tidy := func() error { return errors.Join(disk.RemoveTreeIn(parent, fresh), disk.RemoveTreeIn(parent, stale)) }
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
// cannot be written are in lost. An error is one that a retry may get past, such as a full disk.
func Add(ctx context.Context, dir string, files []store.File, blobs Blobs) (lost []string, err error) {
	lost, err = add(ctx, dir, files, blobs)
	if err != nil {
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
	p := placer{root: root, blobs: blobs, reader: NewReader()}
	defer p.leave()
	var folders []store.File
	for _, file := range files {
		switch err := p.place(ctx, file); {
		case retryable(err):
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
		if retryable(err) {
			return nil, err
		}
	}
	return lost, nil
}

// A placer writes stored files into a workspace.
type placer struct {
	root   *os.Root
	blobs  Blobs
	reader Reader
	// folder is the last file's, whose path is dir. The next file is likely to be in it too.
	folder *os.Root
	dir    string
}

func (p *placer) place(ctx context.Context, file store.File) error {
	if err := errors.Join(ctx.Err(), Check(file)); err != nil {
		return err
	}
	if file.Mode.IsDir() {
		return forceFolder(p.root, file.Path)
	}
	if file.Size > MaxBytes+MaxFolderBytes {
		return tooLargeError(MaxBytes + MaxFolderBytes)
	}
	if err := p.enter(path.Dir(file.Path)); err != nil {
		return err
	}
	name := path.Base(file.Path)
	part := partBeside(name)
	err := p.create(ctx, part, file)
	if err == nil {
		err = replace(p.folder, part, name)
	}
	if err != nil {
		_ = p.folder.Remove(part) // It may never have been made.
	}
	return err
}

// enter makes a folder, and opens it for the files that go in it.
func (p *placer) enter(dir string) error {
	if p.folder != nil && p.dir == dir {
		return nil
	}
	p.leave()
	if err := forceFolder(p.root, dir); err != nil {
		return err
	}
	folder, err := p.root.OpenRoot(dir + "/.")
	p.folder, p.dir = folder, dir
	return err
}

func (p *placer) leave() {
	if p.folder != nil {
		_ = p.folder.Close() // Nothing was written to it.
		p.folder = nil
	}
}

// create makes a stored file or link under a new name.
func (p *placer) create(ctx context.Context, name string, file store.File) error {
	if IsLink(file) {
		return p.folder.Symlink(file.Link, name)
	}
	if err := writeNew(p.folder, name, file, func(w io.Writer) error { return p.reader.Copy(ctx, file, p.blobs, w) }); err != nil {
		return err
	}
	return p.folder.Chmod(name, file.Mode.Perm())
}

// replace renames part over whatever has the name.
func replace(folder *os.Root, part, name string) error {
	if there, err := folder.Lstat(name); err == nil && there.IsDir() {
		if err := disk.RemoveTreeIn(folder, name); err != nil {
			return err
		}
	}
	return folder.Rename(part, name)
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

// PartPrefix starts the name of a file that is still being written. No snapshot has such a file.
const PartPrefix = ".dormouse-part-"

// partBeside returns a free name from which a file can be renamed to name.
func partBeside(name string) string { return path.Join(path.Dir(name), PartPrefix+rand.Text()) }

// writeNew makes a file that has the time of like and, but for the umask, its permissions.
func writeNew(root *os.Root, name string, like store.File, write func(io.Writer) error) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, like.Mode.Perm())
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return root.Chtimes(name, like.ModTime, like.ModTime)
}
