package mcp_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/tools/mcp"
)

// scripted is a shell script, in dir, in which "$@" runs the real server.
func scripted(t *testing.T, dir, script string) mcp.Server {
	t.Helper()
	server := mcptest.Stdio(t)
	return mcp.Server{Command: "sh", Dir: dir, Args: append([]string{"-c", script, "sh", server.Command}, server.Args...)}
}

// stubborn is a server that outlasts its input and ignores SIGTERM, as does its child. Both hold
// the pipe "alive" open.
const stubborn = `exec 3>alive; trap '' TERM; sleep 600 & "$@"; sleep 600`

// watch returns a folder for the stubborn server, and a channel that closes once all of it is gone.
func watch(t *testing.T) (dir string, gone <-chan struct{}) {
	t.Helper()
	dir, closed := t.TempDir(), make(chan struct{})
	pipe := filepath.Join(dir, "alive")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	go func() {
		defer close(closed)
		_, err := os.ReadFile(pipe)
		assert.NoError(t, err)
	}()
	return dir, closed
}

func awaitEnd(t *testing.T, gone <-chan struct{}) {
	t.Helper()
	select {
	case <-gone:
	case <-time.After(timeout):
		t.Fatal("it is still running")
	}
}

func TestCloseEndsAStubbornServerAndItsChildren(t *testing.T) {
	t.Parallel()
	dir, gone := watch(t)
	require.NoError(t, open(t, servers{"s": scripted(t, dir, stubborn)}, "s").Close())
	awaitEnd(t, gone)
}

func TestServerDoesNotOutliveAKilledWorker(t *testing.T) {
	t.Parallel()
	const variable = "MCP_TEST_WORKER_DIR"
	if dir := os.Getenv(variable); dir != "" {
		open(t, servers{"s": scripted(t, dir, stubborn)}, "s")
		fmt.Println("open")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	dir, gone := watch(t)
	worker := exec.CommandContext(t.Context(), mcptest.Stdio(t).Command, "-test.run=^"+t.Name()+"$")
	worker.Env = append(os.Environ(), variable+"="+dir)
	_, err := worker.StdinPipe()
	require.NoError(t, err)
	stdout, err := worker.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, worker.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "open\n", line)

	require.NoError(t, worker.Process.Kill())
	require.Error(t, worker.Wait())
	awaitEnd(t, gone)
}

func TestServerGetsItsOwnEnvironmentAndMayPrintBanners(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", key)
	dir := t.TempDir()
	server := scripted(t, dir, `env >env; echo Welcome; echo '{"level":"info"}'; exec "$@"`)
	server.Env = map[string]string{"MINE": "1", "HOME": "/elsewhere"}
	open(t, servers{"s": server}, "s")

	env := read(filepath.Join(dir, "env"))
	assert.Subset(t, strings.Split(env, "\n"), []string{"MINE=1", "HOME=/elsewhere", "PATH=" + os.Getenv("PATH")})
	assert.NotContains(t, env, key)
}

func TestFailedStartIsExplainedByWhatItPrinted(t *testing.T) {
	server := scripted(t, "", `seq 5000 >&2; echo "bad token $TOKEN" >&2; exit 3`)
	server.Env = map[string]string{"TOKEN": key}
	_, err := mcp.Open(t.Context(), servers{"s": server}, []string{"s"})
	require.ErrorContains(t, err, "exit status 3")
	assert.ErrorContains(t, err, "5000\nbad token [hidden]")
	assert.Less(t, len(err.Error()), 2500)
}

func TestSilentServerIsGivenUpWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := mcp.Open(ctx, servers{"s": scripted(t, "", "cat >/dev/null")}, []string{"s"})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

// signalled opens a server, and returns a way to signal it. Its child keeps its output open.
func signalled(t *testing.T, timeout time.Duration) (*mcp.Toolset, func(syscall.Signal)) {
	t.Helper()
	dir := t.TempDir()
	server := scripted(t, dir, `echo $$ >pid; sleep 600 & exec "$@"`)
	server.Timeout = timeout
	set := open(t, servers{"s": server}, "s")
	pid, err := strconv.Atoi(strings.TrimSpace(read(filepath.Join(dir, "pid"))))
	require.NoError(t, err)
	return set, func(signal syscall.Signal) { require.NoError(t, syscall.Kill(pid, signal)) }
}

func TestServerThatDiesLeavesItsCallUnknownAndTheNextUnsent(t *testing.T) {
	t.Parallel()
	set, signal := signalled(t, 0)
	_, ended := startEndless(t.Context(), t, set)
	signal(syscall.SIGKILL)
	err := <-ended
	assertUnknown(t, err)
	assert.ErrorContains(t, err, "signal: killed")

	_, err = set.Call(t.Context(), "recall", "")
	assert.ErrorIs(t, err, mcp.ErrNotSent)
}

func TestServerThatStopsReadingCannotBlockACall(t *testing.T) {
	t.Parallel()
	set, signal := signalled(t, 100*time.Millisecond)
	signal(syscall.SIGSTOP)
	_, err := set.Call(t.Context(), "remember", fmt.Sprintf(`{"value":%q}`, strings.Repeat("x", 1<<20)))
	assert.ErrorContains(t, err, "no answer in 100ms")
}
