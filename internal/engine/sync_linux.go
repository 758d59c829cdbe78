package engine

import (
	"os"
	"syscall"
)

// syncData leaves out the file's times, which would cost a commit of the file system's journal.
func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }
