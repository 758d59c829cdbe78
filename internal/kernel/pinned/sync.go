package pinned

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// SyncTree puts a folder and all that it holds on the disk. Installers do not, so after a power cut their files could
// be there and empty.
func SyncTree(dir string) error {
	var syncs errgroup.Group
	syncs.SetLimit(32) // Syncs that come together share one write of the file system's journal.
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			syncs.Go(func() error { return syncFile(path) })
		}
		return err
	})
	if err := cmp.Or(err, syncs.Wait()); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// syncFile is not [os.File.Sync], which on macOS flushes the whole drive each time. Once, at the end, is enough.
func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Fsync(int(file.Fd())), file.Close())
}
