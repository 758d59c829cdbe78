package local

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
)

const (
	transformersVersion = "5.27.1"
	hubPin              = "huggingface_hub==2.8.0"
)

// A kit is the packages for one kind of work. Each has a virtual environment of its own.
type kit struct {
	name, purpose string
	pins          []string
	modules       []string // what an interpreter of the user's own must have instead
	disk          uint64   // at most, while it installs
}

var (
	hubKit = kit{"hub", "the hub's client", []string{hubPin}, []string{"huggingface_hub"}, 100e6}

	torchKit = kit{"torch", "PyTorch", []string{
		"torch==2.16.0", "transformers==" + transformersVersion, "peft==0.22.0", "accelerate==1.16.0", "llguidance==1.9.1", hubPin,
	}, []string{"torch", "transformers", "accelerate"}, torchDisk()}

	llamaKit = kit{"llama", "llama.cpp, which is compiled here", []string{"llama-cpp-python==0.3.38"}, []string{"llama_cpp"}, 1e9}
)

func torchDisk() uint64 {
	if runtime.GOOS == "linux" { // There, PyTorch comes with CUDA.
		return 10e9
	}
	return 2e9
}

// with returns a kit that shares k's environment, and has one more package.
func (k kit) with(pin, module string) kit {
	k.pins, k.modules = append(slices.Clip(k.pins), pin), append(slices.Clip(k.modules), module)
	return k
}

// venv is named for the kit's first pin, so that a new version of that gets a new environment.
func (p *Provider) venv(k kit) string {
	_, version, _ := strings.Cut(k.pins[0], "==")
	return filepath.Join(p.config.Dir, k.name+"-"+version)
}

// receipt is written last. Without one, whatever is in the environment does not count.
func (p *Provider) receipt(k kit) string {
	return filepath.Join(p.venv(k), fmt.Sprintf("installed-%.6x", sha256.Sum256([]byte(strings.Join(k.pins, " ")))))
}

func (p *Provider) installed(k kit) bool {
	return exists(p.receipt(k)) && exists(p.venv(k), "bin", "python")
}

// python returns an interpreter that has the kit, and installs one if need be.
func (p *Provider) python(ctx context.Context, k kit) (string, error) {
	if p.config.Python != "" {
		return p.config.Python, p.checkOwnPython(ctx, k)
	}
	python := filepath.Join(p.venv(k), "bin", "python")
	if p.installed(k) && lacks(ctx, python, k) == "" {
		return python, nil
	}
	unlock, err := p.lock(ctx, p.venv(k))
	if err != nil {
		return "", err
	}
	defer unlock()
	// An upgrade of the system's Python leaves an environment in place, and without its packages.
	if p.installed(k) && lacks(ctx, python, k) != "" && ctx.Err() == nil {
		if err := os.RemoveAll(p.venv(k)); err != nil {
			return "", err
		}
	}
	if !p.installed(k) {
		if err := p.install(ctx, k, python); err != nil {
			return "", cmp.Or(ctx.Err(), fmt.Errorf("set up %s: %w", k.purpose, err))
		}
	}
	return python, nil
}

func (p *Provider) checkOwnPython(ctx context.Context, k kit) error {
	if _, err := exec.LookPath(p.config.Python); err != nil {
		return refusef("--local-python: %v: name a Python, or drop it, and dormouse sets one up", err)
	}
	if missing := lacks(ctx, p.config.Python, k); missing != "" {
		return cmp.Or(ctx.Err(), refusef("%s lacks %s: install what it lacks, or drop --local-python", p.config.Python, missing))
	}
	return nil
}

// lacks names the kit's modules that an interpreter cannot find, or is "".
func lacks(ctx context.Context, python string, k kit) string {
	const script = `import importlib.util as u, sys; sys.exit(", ".join(m for m in sys.argv[1:] if not u.find_spec(m)) or None)`
	if len(k.modules) == 0 {
		return ""
	}
	check := command{args: append([]string{python, "-c", script}, k.modules...), dir: "/", env: environment(forModel)}
	if missing, err := check.run(ctx); err != nil {
		return cmp.Or(lastLine(missing), strings.Join(k.modules, ", "))
	}
	return ""
}

func (p *Provider) install(ctx context.Context, k kit, python string) error {
	dir := p.venv(k)
	p.notef("setting up %s, once, in %s: that needs up to %s of disk", k.purpose, dir, humanize.Bytes(k.disk))
	defer p.keepCompany(k)()

	// An environment that was cut short starts afresh. One that serves other pins is added to.
	receipts, _ := os.ReadDir(dir)
	receipts = slices.DeleteFunc(receipts, func(entry os.DirEntry) bool { return !strings.HasPrefix(entry.Name(), "installed-") })
	if len(receipts) == 0 || !exists(python) {
		if err := p.makeVenv(ctx, k); err != nil {
			return err
		}
	}
	scratch := filepath.Join(dir, "tmp") // The system's is often too small for these wheels.
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	pip := command{
		args: append([]string{python, "-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--progress-bar=off"}, k.pins...),
		// The user's index and proxy apply, but not their settings for where packages may go.
		env:    append(environment(forPip), "PIP_USER=0", "PIP_TARGET=", "PIP_PREFIX=", "PYTHONUNBUFFERED=1", "TMPDIR="+scratch),
		dir:    scratch,
		onLine: p.noteProgress,
	}
	if os.Getenv("CMAKE_ARGS") == "" && hasCUDA() && onPath("nvcc") { // Only llama.cpp reads it.
		pip.env = append(pip.env, "CMAKE_ARGS=-DGGML_CUDA=on")
	}
	if words, err := pip.run(ctx); err != nil {
		return fmt.Errorf("pip: %w\n%s\nmend that and try again, or give --local-python an interpreter with %s", err, words, strings.Join(k.pins, " "))
	}
	if missing := lacks(ctx, python, k); missing != "" {
		return fmt.Errorf("pip put %s somewhere else: take target and prefix out of its config file", missing)
	}
	p.notef("set up %s", k.purpose)
	return os.WriteFile(p.receipt(k), []byte(strings.Join(k.pins, "\n")+"\n"), 0o600)
}

func (p *Provider) makeVenv(ctx context.Context, k kit) error {
	if err := os.RemoveAll(p.venv(k)); err != nil {
		return err
	}
	var disk syscall.Statfs_t
	if syscall.Statfs(p.config.Dir, &disk) == nil {
		if free := disk.Bavail * uint64(disk.Bsize); free < k.disk {
			return fmt.Errorf("its disk has only %s free: make room, or choose another --data-dir", humanize.Bytes(free))
		}
	}
	for _, python := range []string{cmp.Or(p.config.SetupPython, "python3"), "python3", "python3.13", "python3.12", "python3.11", "python3.14"} {
		recent := command{args: []string{python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"}, env: environment(forPip)}
		if _, err := recent.run(ctx); err != nil {
			continue
		}
		if words, err := (command{args: []string{python, "-m", "venv", p.venv(k)}, env: environment(forPip)}).run(ctx); err != nil {
			return fmt.Errorf("%s -m venv: %w\n%s\ninstall Python's venv module, which on Debian is python3-venv", python, err, words)
		}
		return nil
	}
	return errors.New("it needs Python 3.11 or later, and there is none on PATH: install one, or name one with --python")
}

// progressLine is what pip and the downloader say that is worth passing on.
var progressLine = regexp.MustCompile(`^(Downloading .* [MG]B\)?$|Installing collected packages|Building wheels)`)

func (p *Provider) noteProgress(line string) {
	if progressLine.MatchString(line) && !strings.Contains(line, ".metadata") {
		p.notef("  %.160s", line)
	}
}

// keepCompany breaks the minutes of silence in which pip unpacks or compiles.
func (p *Provider) keepCompany(k kit) (stop func()) {
	began, ticker, done := time.Now(), time.NewTicker(20*time.Second), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				p.notef("  still setting up %s (%s)", k.name, time.Since(began).Round(time.Second))
			case <-done:
				return
			}
		}
	}()
	return func() { done <- struct{}{} }
}

// lock keeps other processes from making path at the same time.
func (p *Provider) lock(ctx context.Context, path string) (unlock func(), _ error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(path + ".lock")
	if held, _ := lock.TryLock(); !held {
		p.notef("waiting for another process to finish with %s", path)
		if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return func() { _ = lock.Close() }, nil
}
