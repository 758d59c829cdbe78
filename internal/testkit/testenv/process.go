package testenv

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Result is how a process ended.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 when a signal ended it
}

// String shows the whole result, for a failure's message.
func (r Result) String() string {
	return fmt.Sprintf("exit status %d\n--- stdout\n%s--- stderr\n%s", r.Code, r.Stdout, r.Stderr)
}

// Run runs dormouse to its end, with empty standard input.
func Run(t testing.TB, env Env, args ...string) Result {
	t.Helper()
	return Start(t, env, args...).Wait(t)
}

// Start starts dormouse. If it still runs when the test ends, it is stopped.
func Start(t testing.TB, env Env, args ...string) *Process {
	t.Helper()
	return StartProgram(t, env, Binary(t), args...)
}

// StartProgram is [Start] for any program.
func StartProgram(t testing.TB, env Env, path string, args ...string) *Process {
	t.Helper()
	p, err := spawn(path, env, args...)
	require.NoError(t, err)
	t.Cleanup(func() {
		p.stop()
		if t.Failed() {
			t.Log(p)
		}
	})
	return p
}

// Process is a running program whose output is being collected.
type Process struct {
	// Stdin is the program's standard input. Wait closes it.
	Stdin io.WriteCloser

	cmd    *exec.Cmd
	exited chan struct{}

	mu             sync.Mutex
	stdout, stderr strings.Builder
	grew           chan struct{} // closed and replaced at each write
}

func spawn(path string, env Env, args ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(path, args...), exited: make(chan struct{}), grew: make(chan struct{})}
	p.cmd.Env, p.cmd.Dir = env, env.Home()
	p.cmd.Stdout, p.cmd.Stderr = collector{p, &p.stdout}, collector{p, &p.stderr}
	p.cmd.SysProcAttr = endWithParent()
	p.cmd.WaitDelay = 5 * time.Second // A grandchild may hold the pipes open.
	var err error
	p.Stdin, err = p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // Wait reports the exit status.
	}()
	return p, nil
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the program has written so far.
func (p *Process) Output() (stdout, stderr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stdout.String(), p.stderr.String()
}

// String shows the command line and its output so far.
func (p *Process) String() string {
	stdout, stderr := p.Output()
	return fmt.Sprintf("$ %s %s\n--- stdout\n%s--- stderr\n%s",
		filepath.Base(p.cmd.Path), strings.Join(p.cmd.Args[1:], " "), stdout, stderr)
}

// WaitFor waits until the program has written text, to standard output or standard error.
func (p *Process) WaitFor(t testing.TB, text string) {
	t.Helper()
	require.NoError(t, p.await(text, &p.stdout, &p.stderr))
}

// WaitReady waits for the "ready" line of serve or worker.
func (p *Process) WaitReady(t testing.TB) {
	t.Helper()
	require.NoError(t, p.await("ready", &p.stdout))
}

// Wait closes standard input and waits for the program to end.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	result, err := p.wait()
	require.NoError(t, err)
	return result
}

// Signal sends a signal, such as [os.Interrupt] for Ctrl-C.
func (p *Process) Signal(t testing.TB, sig os.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(sig))
}

// Kill is kill -9. It returns when the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended by itself.
	<-p.exited
}

func (p *Process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It may have ended by itself.
	if _, err := p.wait(); err != nil {
		p.Kill()
	}
}

func (p *Process) wait() (Result, error) {
	_ = p.Stdin.Close() // The test may have closed it.
	select {
	case <-p.exited:
		stdout, stderr := p.Output()
		return Result{Stdout: stdout, Stderr: stderr, Code: p.cmd.ProcessState.ExitCode()}, nil
	case <-time.After(Timeout):
		return Result{}, fmt.Errorf("still running after %v: %v", Timeout, p)
	}
}

func (p *Process) succeed() error {
	result, err := p.wait()
	if err == nil && result.Code != 0 {
		return errors.New(result.String())
	}
	return err
}

func (p *Process) await(text string, streams ...*strings.Builder) error {
	deadline := time.After(Timeout)
	for {
		found, grew := p.search(text, streams)
		if found {
			return nil
		}
		select {
		case <-grew:
		case <-p.exited:
			if found, _ := p.search(text, streams); found {
				return nil
			}
			return fmt.Errorf("ended without writing %q: %v", text, p)
		case <-deadline:
			return fmt.Errorf("did not write %q in %v: %v", text, Timeout, p)
		}
	}
}

func (p *Process) search(text string, streams []*strings.Builder) (found bool, grew <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, stream := range streams {
		found = found || strings.Contains(stream.String(), text)
	}
	return found, p.grew
}

type collector struct {
	p      *Process
	stream *strings.Builder
}

func (c collector) Write(b []byte) (int, error) {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	close(c.p.grew)
	c.p.grew = make(chan struct{})
	return c.stream.Write(b)
}
