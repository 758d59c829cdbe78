package kernel

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// arm64 has none of the older forms of system calls.
var (
	oldOpens, oldMakers, oldInotify, oldMissing []uint32
	oldAttributes                               map[uint32]string
)
