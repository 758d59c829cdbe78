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

// Keep makes the file, unless it is there or would take some of the reserve.
func (b Ballast) Keep() error { return b.keep(b.space().Reserve()) }

// Lend gives the file's room to something that deletes, if the disk is low. It then takes the room back
// for the next time, unless that would leave the disk full.
func (b Ballast) Lend(remove func() error) error {
	if !b.space().Low() {
		return remove()
	}
	if err := os.Remove(string(b)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer func() { _ = b.keep(b.size()) }() // The next kernel to start tries again.
	return remove()
}

func (b Ballast) keep(leave int64) error {
	size := b.size()
	if info, err := os.Stat(string(b)); err == nil && info.Size() >= size || b.space().Free-size < leave {
		return nil
	}
	file, err := os.OpenFile(string(b), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(allocate(file, size), file.Close())
}

func (b Ballast) space() Space { return Of(filepath.Dir(string(b))) }
func (b Ballast) size() int64  { return min(b.space().Size/16, maxBallast) }
