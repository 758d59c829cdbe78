package mcp

import (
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
	state  *os.ProcessState // set before exited closes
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
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	stdout, messages := io.Pipe()
	p.stdout = stdout
	cmd.Stdout, cmd.Stderr = &sieve{messages: messages, rest: &p.log}, &p.log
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

// killGroup cannot hit a stranger: the group's id stays taken until its guard is waited for.
func killGroup(guard *exec.Cmd) {
	_ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL)
	_ = guard.Wait()
}

// lastWords is how the server ended, if it has, and what it last printed, to follow an error's text.
func (p *process) lastWords() string {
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
