package kernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// launcherLife is how long one Python forks kernels before another takes its place. It is short, so
// that sleeping agents cost no process, and kernels soon see a Python that was upgraded.
const launcherLife = spareLife

var errExitedEarly = errors.New("exited early")

// A launcher is a Python that has imported the kernel's source, and forks kernels on request.
// python/launcher.py is its other side.
type launcher struct {
	mu      sync.Mutex
	cmd     *exec.Cmd // nil while there is none
	socket  *os.File
	printed bytes.Buffer
	expiry  *time.Timer
}

// launch starts the processes of a kernel, and returns once its supervisor listens. Nothing could
// call back a fork, so ctx is not obeyed for that moment.
func (w *Workbench) launch(ctx context.Context, p *python, k *Kernel) error {
	if err := os.MkdirAll(string(k.folder), 0o700); err != nil {
		return err
	}
	l := &w.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.cmd != nil && l.fork(k) == nil { // It may have been killed, and a new one will show any other trouble.
		return nil
	}
	l.end()
	if err := w.startLauncher(ctx, p); err != nil {
		return fmt.Errorf("run %s: %w", p.Path, err)
	}
	if err := l.fork(k); err != nil {
		return fmt.Errorf("%s %w", p.Path, err)
	}
	return nil
}

func (w *Workbench) startLauncher(ctx context.Context, p *python) error {
	dir, err := w.unpack()
	if err != nil {
		return fmt.Errorf("unpack the kernel's source: %w", err)
	}
	aliases, err := p.writeAliases(dir)
	if err != nil {
		return err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer func() { _ = theirs.Close() }()

	l := &w.launcher
	l.printed.Reset()
	idle := strconv.FormatFloat(w.config.IdleTimeout.Seconds(), 'f', -1, 64)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), p.Path, "-m", kernelPackage, w.layout.live(), idle)
	cmd.Dir = dir
	cmd.Env = p.environment(aliases...)
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Stdout, cmd.Stderr = &l.printed, &l.printed
	cmd.WaitDelay = exitTimeout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return err
	}
	l.cmd = cmd
	l.socket = ours
	l.expiry = time.AfterFunc(launcherLife, l.stop)
	return nil
}

func (l *launcher) fork(k *Kernel) error {
	var printed string
	if json.NewEncoder(l.socket).Encode(k.id) != nil || json.NewDecoder(l.socket).Decode(&printed) != nil {
		l.end()
		printed = l.printed.String()
	}
	if _, alive, err := k.folder.supervisor(); err != nil || alive {
		return err
	}
	return withLastLine(errExitedEarly, []byte(printed))
}

// stop ends the launcher, if there is one. Its kernels live on.
func (l *launcher) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end()
}

func (l *launcher) end() {
	if l.cmd == nil {
		return
	}
	l.expiry.Stop()
	_ = l.socket.Close()
	_ = l.cmd.Process.Kill() // It holds nothing, and Python takes its time to exit.
	_ = l.cmd.Wait()
	l.cmd = nil
}

// socketPair returns two ends that no other child inherits.
func socketPair() (ours, theirs *os.File, _ error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "launcher"), os.NewFile(uintptr(ends[1]), "worker"), nil
}

// kernelPackage is the name under which Python imports the python folder. No cell will want it.
const kernelPackage = "_dormouse"

//go:embed python/*.py
var embedded embed.FS

// source is the kernel's Python. Sub fails only for a malformed name.
var source, _ = fs.Sub(embedded, "python")

// sourceDigest names this build of the kernel.
var sourceDigest = sync.OnceValue(func() string { return digestOf(source) })

// unpack writes the kernel's source into the data folder, whole or not at all. The folder is named
// for its content, so a new build never changes the files under a kernel that an old one started.
func (w *Workbench) unpack() (string, error) {
	dir := w.layout.source(sourceDigest())
	intact := func() bool { return digestOf(os.DirFS(filepath.Join(dir, kernelPackage))) == sourceDigest() }
	if _, err := os.Stat(dir); err == nil {
		if intact() {
			return dir, nil
		}
		if err := os.RemoveAll(dir); err != nil { // A power cut can leave new files empty.
			return "", err
		}
	}

	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := os.CopyFS(filepath.Join(draft, kernelPackage), source); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !intact() { // another Start may have won
		return "", err
	}
	return dir, nil
}

// digestOf hashes a folder's Python files. One that cannot be read counts as empty.
func digestOf(files fs.FS) string {
	hash := sha256.New()
	names, _ := fs.Glob(files, "*.py") // It fails only on a bad pattern.
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		_, _ = fmt.Fprintf(hash, "%s\x00%s\x00", name, text)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
