package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/llm"
)

// guardScript runs a program beside a watcher, which kills their process group when descriptor 3 ends.
// Only this process holds the other end, so that happens however it dies, on Linux and macOS alike.
const guardScript = `(read -r _ <&3; kill -s KILL 0) </dev/null >/dev/null 2>&1 & exec "$@" 3<&-`

// A command is a program to run as a [child].
type command struct {
	args   []string
	dir    string
	env    []string
	stdin  io.Reader
	stdout io.Writer    // If it is nil, the output goes with standard error.
	onLine func(string) // If it is set, it gets each line of standard error.
}

// A child is a process that cannot outlive this one.
type child struct {
	guard  *os.File // Closing it kills the process group.
	output *tail
	exited chan struct{}
	err    error // It is set before exited closes.
}

func (c command) start() (*child, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	ch := &child{guard: ours, output: &tail{onLine: c.onLine}, exited: make(chan struct{})}
	cmd := exec.Command("/bin/sh", append([]string{"-c", guardScript, "sh"}, c.args...)...)
	cmd.Dir, cmd.Env = c.dir, c.env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.stdin, c.stdout, ch.output
	if c.stdout == nil {
		cmd.Stdout = ch.output
	}
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("start %s: %w", c.args[0], err)
	}
	go func() {
		ch.err = cmd.Wait()
		_ = ours.Close()
		close(ch.exited)
	}()
	return ch, nil
}

// run waits for the command to end, and returns the end of its standard error.
func (c command) run(ctx context.Context) (string, error) {
	ch, err := c.start()
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, ch.kill)()
	<-ch.exited
	return ch.output.String(), ch.err
}

// kill ends the process and all that it started, and waits for it.
func (c *child) kill() {
	_ = c.guard.Close()
	<-c.exited
}

func (c *child) alive() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// exitsSoon gives a process that has hung up a moment to end, and reports whether it did.
func (c *child) exitsSoon() bool {
	select {
	case <-c.exited:
		return true
	case <-time.After(time.Second):
		return false
	}
}

var outOfMemory = regexp.MustCompile(`(?i)out of memory|(failed|unable) to allocate|bad_alloc`)

// exitError ends the process if need be, and says what became of it. One that ended by itself while it
// loaded would do so again.
func (c *child) exitError(loading bool) *llm.Error {
	const advice = "use a smaller model, a GGUF file of fewer bits, or --load-in-4bit on a GPU"
	if !c.exitsSoon() {
		c.kill()
	}
	words := c.output.String()
	failure := &llm.Error{Kind: llm.Transient, Message: strings.TrimSpace(fmt.Sprintf("the model's process ended (%v)\n%s", c.err, words))}
	exit, _ := errors.AsType[*exec.ExitError](c.err)
	switch {
	case outOfMemory.MatchString(words):
		failure.Kind = llm.Permanent
		failure.Message += "\nit ran out of memory: " + advice
	case exit != nil && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL:
		failure.Message += "\nif the system killed it for lack of memory: " + advice
		if loading {
			failure.Kind = llm.Unreachable
		}
	case loading:
		failure.Kind = llm.Permanent
	}
	return failure
}

// A tail keeps the last lines that a process wrote.
type tail struct {
	onLine func(string)

	mu    sync.Mutex
	lines []string
	open  []byte
}

// A tail of this size, and the advice after it, fit in the error that a workflow keeps.
const tailLines, tailWidth = 6, 500

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for piece := range bytes.Lines(data) {
		t.open = append(t.open, piece[:min(len(piece), tailWidth-len(t.open))]...)
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		if line := strings.TrimSpace(string(t.open)); line != "" {
			t.lines = append(t.lines[max(0, len(t.lines)-tailLines+1):], line)
			if t.onLine != nil {
				t.onLine(line)
			}
		}
		t.open = t.open[:0]
	}
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(strings.TrimSpace(strings.Join(t.lines, "\n")+"\n"+string(t.open)), "")
}

// basics are the variables that every child gets. Beyond them it gets only those that its work needs,
// so that no key reaches it.
const basics = `PATH|HOME|USER|LANG|LC_\w+|TMPDIR|XDG_\w+|(DY)?LD_LIBRARY_PATH|PYENV_\w+|PYTHON(HOME|USERBASE)|` +
	`SSL_CERT_\w+|\w+_CA_BUNDLE|(?i:(https?|all|no)_proxy)|`

var (
	forModel = regexp.MustCompile(`^(` + basics + `HF_(HOME|ENDPOINT|\w+_CACHE|HUB_\w+)|` +
		`NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|TF32_OVERRIDE)|(TRANSFORMERS|TORCH|PYTORCH|CUDA|HIP|HSA|ROCR|ROCM|G?OMP|KMP|MKL|GGML)_\w+)=`)
	forHub = regexp.MustCompile(`^(` + basics + `(HF|HUGGINGFACE|HUGGING_FACE)_\w+)=`)
	forPip = regexp.MustCompile(`^(` + basics + `NETRC|CC|CXX|\w+FLAGS|SDKROOT|CUDACXX|CUDAARCHS|(PIP|CMAKE|CUDA)_\w+)=`)
)

func environment(allowed *regexp.Regexp) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return !allowed.MatchString(variable) })
}
