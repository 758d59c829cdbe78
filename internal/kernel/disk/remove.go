package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveTree is [os.RemoveAll] for a tree in which a cell may have left read-only folders.
func RemoveTree(dir string) error {
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return RemoveTreeIn(parent, filepath.Base(dir))
}

// RemoveTreeIn is [RemoveTree] for a name inside root.
func RemoveTreeIn(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	unlock(root, name)
	return root.RemoveAll(name)
}

// unlock makes the folders of a tree writable, as far as it can. It follows no link.
func unlock(root *os.Root, name string) {
	if there, err := root.Lstat(name); err != nil || !there.IsDir() || root.Chmod(name, 0o700) != nil {
		return
	}
	folder, err := root.OpenRoot(name + "/.") // With the dot, only a folder opens, and never a pipe.
	if err != nil {
		return
	}
	defer folder.Close()
	entries, _ := fs.ReadDir(folder.FS(), ".")
	for _, entry := range entries {
		unlock(folder, entry.Name())
	}
}
