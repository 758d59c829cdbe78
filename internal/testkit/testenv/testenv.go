// Package testenv gives tests and benchmarks the real programs that they need: the built dormouse
// binary, an engine, and outside tools.
//
// It reaches all of them as separate processes. It may not import the Temporal server, so that
// neither the race detector nor each test binary builds the server again.
package testenv

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Timeout bounds every wait in this package. It turns a hang into a failure that shows the
// process's output, and is long enough that a busy machine never reaches it.
const Timeout = 2 * time.Minute

// Missing skips a test that lacks something from outside. With DORMOUSE_TEST_ALL=1 it fails the
// test instead, so that CI cannot pass by skipping.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("DORMOUSE_TEST_ALL") == "1" {
		t.Fatalf("%s, and DORMOUSE_TEST_ALL=1 allows no skip", reason)
	}
	t.Skip(reason)
}

// Program returns the path of a program on PATH, or calls [Missing].
func Program(t testing.TB, name string) string {
	t.Helper()
	noteOptional(t)
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" is not on PATH (.ci/install installs it)")
	}
	return path
}

// Setting returns a path that .ci/install puts in a variable, or calls [Missing].
func Setting(t testing.TB, variable, what string) string {
	t.Helper()
	noteOptional(t)
	path := os.Getenv(variable)
	if _, err := os.Stat(path); err != nil {
		Missing(t, fmt.Sprintf("%s names no %s; .ci/install sets it", variable, what))
	}
	return path
}

var packageDir, _ = os.Getwd() // Before any test leaves it.

// noteOptional adds a test that may skip to the file that DORMOUSE_TEST_OPTIONAL names: its folder,
// a tab, and its -run pattern. .ci/bare runs those tests again where they must skip.
func noteOptional(t testing.TB) {
	t.Helper()
	path := os.Getenv("DORMOUSE_TEST_OPTIONAL")
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	pattern := strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")
	_, err = fmt.Fprintf(file, "%s\t^%s$\n", packageDir, pattern)
	require.NoError(t, errors.Join(err, file.Close()))
}

// FreePort returns a loopback TCP port that nothing listens on.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := freePort()
	require.NoError(t, err)
	return port
}

// reserved holds a UDP socket for each port that has been handed out. While it is open, neither this process nor the tests
// of another package can pick the TCP port of that number, even if its server is down.
var reserved sync.Map

// freePort picks below the kernel's ephemeral range. A port inside it could go to any outgoing
// connection before its server starts, or while that server is down between a kill and a restart.
func freePort() (int, error) {
	const low, high = 10000, 32000
	for range 100 {
		port := low + rand.IntN(high-low)
		socket, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		reserved.Store(port, socket)
		if canBind(port) {
			return port, nil
		}
	}
	return 0, errors.New("found no free port on loopback")
}

// canBind holds off forks, and does not listen. A process that another test is starting has a copy of each socket until
// its exec, and the copy of one that listened would keep the port.
func canBind(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// SciencePython returns an interpreter with numpy, pandas, matplotlib and pydantic, or calls [Missing].
func SciencePython(t testing.TB) string {
	t.Helper()
	return Setting(t, "DORMOUSE_TEST_SCIENCE_PYTHON", "Python with pandas, matplotlib and Plotly")
}
