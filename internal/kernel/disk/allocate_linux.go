package disk

import (
	"os"
	"syscall"
)

func allocate(file *os.File, size int64) error {
	return os.NewSyscallError("fallocate", syscall.Fallocate(int(file.Fd()), 0, 0, size))
}
