package config

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// hasWriter asks for a lease to read, which Linux refuses while a file is open for writing. It gives one only to the
// file's owner, so of another user's file this says no.
func hasWriter(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false
	}
	switch uint32(system.Type) { //nolint:gosec // These numbers have 32 bits.
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC: // They refuse a lease for other reasons too.
		return false
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // It fails if there is none, and to close ends it too.
	return errors.Is(err, unix.EAGAIN)
}
