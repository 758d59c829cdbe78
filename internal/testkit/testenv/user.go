package testenv

import (
	"errors"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
)

// DialerAs returns a dialer whose sockets are another user's, as if that user's process had opened them.
// It takes root, on Linux.
func DialerAs(t testing.TB, uid int) *net.Dialer {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("only root, on Linux, can connect as another user")
	}
	return &net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var denied error
		err := raw.Control(func(fd uintptr) { denied = syscall.Fchown(int(fd), uid, -1) })
		return errors.Join(err, denied)
	}}
}
