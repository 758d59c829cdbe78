package workbench

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// kernelPackage is the name under which Python imports the kernel folder. No cell will want it.
const kernelPackage = "_dormouse"

//go:embed kernel/*.py
var embedded embed.FS

// launch starts the processes of a kernel, and returns once its supervisor listens in f.
func (w *Workbench) launch(ctx context.Context, p *python, f folder) error {
	source, err := w.unpack()
	if err != nil {
		return fmt.Errorf("unpack the kernel's source: %w", err)
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	// The process started here forks the supervisor and exits, so the worker has no child to wait
	// for. Its output closes when the supervisor is ready. Killing it would not stop the fork, so
	// ctx is not obeyed for that moment.
	idle := strconv.FormatFloat(w.config.IdleTimeout.Seconds(), 'f', -1, 64)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), p.Path, "-m", kernelPackage, string(f), idle)
	cmd.Dir = source
	cmd.Env = p.environment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("run %s: %w", p.Path, withLastLine(err, out))
	}
	if _, alive, err := f.supervisor(); err != nil || alive {
		return err
	}
	return withLastLine(fmt.Errorf("%s exited early", p.Path), out)
}

// unpack writes the kernel's source into the data folder, whole or not at all. The folder is named
// for its content, so a new build never changes the files under a kernel that an old one started.
func (w *Workbench) unpack() (string, error) {
	files, err := fs.Sub(embedded, "kernel")
	if err != nil {
		return "", err
	}
	digest, err := digestOf(files)
	if err != nil {
		return "", err
	}
	dir := w.layout.source(digest)
	intact := func() bool {
		found, err := digestOf(os.DirFS(filepath.Join(dir, kernelPackage)))
		return err == nil && found == digest
	}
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
	if err := os.CopyFS(filepath.Join(draft, kernelPackage), files); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !intact() { // another Start may have won
		return "", err
	}
	return dir, nil
}

func digestOf(files fs.FS) (string, error) {
	names, err := fs.Glob(files, "*.py")
	if err != nil {
		return "", err
	}
	var all []byte
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return "", err
		}
		all = fmt.Appendf(all, "%s\x00%s\x00", name, text)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(all)), nil
}
