//go:build !linux

package testenv

import "syscall"

// endWithParent has nothing to ask for: only Linux tells a process of its parent's death.
func endWithParent() *syscall.SysProcAttr { return nil }
