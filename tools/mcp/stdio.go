package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// grace is how long a server has to end once its input is closed, and again after SIGTERM.
const grace = 2 * time.Second

// guardScript leads a server's process group, and ends the group once its own input closes. Only
// this process holds the other end, so that happens even if this process is killed.
const guardScript = `trap '' TERM; read -r _; sleep 1; kill -s TERM 0; sleep 2; kill -s KILL 0`

// inherited is what a server gets of this process's environment, besides LC_*.
var inherited = []string{"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE"}

// A process is a stdio server, in a process group of its own.
type process struct {
	stdin  io.WriteCloser
	stdout *io.PipeReader
	log    tail

	exited chan struct{}
	state  *os.ProcessState // It is set before exited closes.
	stop   func() error
}

func start(server Server) (*process, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.Env, guard.Dir = environment(nil), "/"
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The Cmd keeps this pipe open until it is waited for.
	if _, err := guard.StdinPipe(); err != nil {
		return nil, fmt.Errorf("start its guard: %w", err)
	}
	if err := guard.Start(); err != nil {
		return nil, fmt.Errorf("start its guard: %w", err)
	}
	p := &process{exited: make(chan struct{})}
	if err := p.launch(server, guard.Process.Pid); err != nil {
		killGroup(guard)
		return nil, cannotRun(server, err)
	}
	p.stop = sync.OnceValue(func() error { return p.end(guard) })
	return p, nil
}

func (p *process) launch(server Server, group int) (err error) {
	cmd := exec.Command(server.Command, server.Args...)
	cmd.Env, cmd.Dir = environment(server.Env), server.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.WaitDelay = grace / 4 // Its children may keep its output open.
	p.stdin, err = cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, messages := io.Pipe()
	p.stdout = stdout
	cmd.Stdout, cmd.Stderr = &messageFilter{messages: messages, rest: &p.log}, &p.log
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // ProcessState tells how it went.
		p.state = cmd.ProcessState
		close(p.exited)
		_ = messages.Close()
	}()
	return nil
}

func cannotRun(server Server, err error) error {
	if server.Dir != "" {
		if info, err := os.Stat(server.Dir); err != nil || !info.IsDir() {
			return invalid("%s is not a folder: correct its dir", server.Dir)
		}
	}
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot), errors.Is(err, fs.ErrNotExist):
		return invalid("command %q was not found: install it, or give its full path", server.Command)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return invalid("command %q is not a program: make it executable, or name its interpreter first", server.Command)
	default:
		return fmt.Errorf("start %s: %w", server.Command, err)
	}
}

func environment(extra map[string]string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(inherited, name) && !strings.HasPrefix(name, "LC_")
	})
	for name, value := range extra {
		env = append(env, name+"="+value)
	}
	return env
}

// end stops the server as the protocol asks: by closing its input, then SIGTERM, then SIGKILL.
func (p *process) end(guard *exec.Cmd) error {
	_ = p.stdin.Close()
	if !p.exits() {
		_ = syscall.Kill(-guard.Process.Pid, syscall.SIGTERM)
		p.exits()
	}
	killGroup(guard)
	_ = p.stdout.Close()
	if !p.exits() {
		return errors.New("an MCP server left its process group, and is still running")
	}
	return nil
}

func (p *process) exits() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(grace):
		return false
	}
}

// killGroup cannot hit an unrelated process: the group's id stays taken until its guard is waited for.
func killGroup(guard *exec.Cmd) {
	_ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL)
	_ = guard.Wait()
}

// report says how the server ended, if it has, and what it last printed, to follow an error's text.
func (p *process) report() string {
	var words string
	select {
	case <-p.exited:
		words = fmt.Sprintf(" (the server ended: %s)", p.state)
	default:
	}
	if log := p.log.String(); log != "" {
		words += "; it last printed:\n" + log
	}
	return words
}

// maxTail is how many bytes of a server's log are kept, to explain a failure.
const maxTail = 2000

// Connect makes a process a transport of the SDK's.
func (p *process) Connect(ctx context.Context) (sdk.Connection, error) {
	c, err := (&sdk.IOTransport{Reader: p.stdout, Writer: p.stdin}).Connect(ctx)
	return pipes{c}, err
}

// pipes notes whether a message was written, and does not wait past its context for a server that
// has stopped reading.
type pipes struct{ sdk.Connection }

func (p pipes) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	sent, done := sending(ctx)
	defer done()
	written := make(chan error, 1)
	go func() { written <- p.Connection.Write(ctx, message) }()
	select {
	case err := <-written:
		if err == nil {
			sent.left.Store(true)
		}
		return err
	case <-ctx.Done():
		sent.left.Store(true)
		return ctx.Err()
	}
}

// A messageFilter separates a server's messages from the banners and other prints that many put among them,
// any of which would end the SDK's connection.
type messageFilter struct {
	messages *io.PipeWriter
	rest     io.Writer
	line     []byte
}

func (f *messageFilter) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		f.line = append(f.line, piece...)
		if len(f.line) > sdk.DefaultMaxLineLength {
			err := fmt.Errorf("a message is over the limit of %d MB", sdk.DefaultMaxLineLength>>20)
			f.messages.CloseWithError(err)
			return 0, err
		}
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		to, line := f.rest, f.line
		if bytes.Contains(line, []byte(`"jsonrpc"`)) && json.Valid(line) {
			to, line = f.messages, readable(line)
		}
		if _, err := to.Write(line); err != nil {
			return 0, err
		}
		f.line = f.line[:0]
	}
	return len(data), nil
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	kept []byte
	cut  bool
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	if len(t.kept) > maxTail {
		t.kept = t.kept[len(t.kept)-maxTail:]
		t.cut = true
	}
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.kept)
	if t.cut {
		// The first word may be the end of a key, which could no longer be recognised and hidden.
		text = text[max(0, strings.IndexAny(text, " \n")):]
	}
	return strings.TrimSpace(text)
}
