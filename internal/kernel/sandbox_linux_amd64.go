package kernel

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// The older forms of system calls, which arm64 never had.
var (
	oldOpens      = []uint32{unix.SYS_OPEN}
	oldMakers     = []uint32{unix.SYS_CREAT, unix.SYS_MKNOD}
	oldAttributes = map[uint32]string{unix.SYS_CHMOD: "chmod", unix.SYS_CHOWN: "chown", unix.SYS_LCHOWN: "lchown"}
	oldInotify    = []uint32{unix.SYS_INOTIFY_INIT}
	oldMissing    = []uint32{unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT, unix.SYS_USELIB, unix.SYS_MODIFY_LDT}
)
