// Package disk says how much of the data folder's disk sessions may take, so that the store and
// Temporal always have room, and removes what they leave there. It enforces no limit itself.
package disk

import (
	"math"
	"syscall"
)

const (
	maxReserve = 128 << 20
	// leastInodes is how many more files a disk must have room for, or it counts as full.
	leastInodes = 16
	// leastSnapshot is what a snapshot may take however full the disk is.
	leastSnapshot = 1 << 20
)

// Space is the size of a disk and what is free of it, in bytes.
type Space struct {
	Size, Free int64
}

// Of returns the space of the disk that holds dir. One that does not say seems to have no end.
func Of(dir string) Space {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return Space{Size: math.MaxInt64, Free: math.MaxInt64}
	}
	if fs.Files > 0 && fs.Ffree < leastInodes {
		fs.Bavail = 0
	}
	block := uint64(fs.Bsize)
	return Space{Size: int64(fs.Blocks * block), Free: int64(fs.Bavail * block)}
}

// Reserve is the free space that cells must leave for the store and Temporal.
func (s Space) Reserve() int64 { return min(s.Size/4, maxReserve) }

// Low reports whether the reserve is being used.
func (s Space) Low() bool { return s.Free < s.Reserve() }

// ForSnapshot is how much more a snapshot may take. It stops well short of the reserve, so that
// copies of one session's data leave room for the others' files.
func (s Space) ForSnapshot() int64 { return max(s.Free-2*s.Reserve(), leastSnapshot) }
