package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const maxBallast = 16 << 20

// A Ballast is the path of a file that only takes up room. To delete from a database takes room too,
// and on a full disk this file gives it.
type Ballast string

// Keep makes the file, unless it is there or the disk is short of room.
func (b Ballast) Keep() error {
	space := Of(filepath.Dir(string(b)))
	size := min(space.Size/16, maxBallast)
	if info, err := os.Stat(string(b)); err == nil && info.Size() >= size || space.Free-size < space.Reserve() {
		return nil
	}
	file, err := os.OpenFile(string(b), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(allocate(file, size), file.Close())
}

// Release gives the file's room back to the disk.
func (b Ballast) Release() error {
	if err := os.Remove(string(b)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
