package workspace

import (
	"io/fs"
	"syscall"
	"time"
)

// fileClock returns the earliest time that a file written now can get.
func fileClock() time.Time { return time.Now() }

func stamp(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctimespec.Nano() }
