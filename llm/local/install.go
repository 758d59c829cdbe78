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

// A packageSet is the Python packages for one kind of work. Each has a virtual environment of its own.
type packageSet struct {
	name, purpose string
	pins          []string
	modules       []string // An interpreter of the user's own must have these instead.
	disk          uint64   // It takes at most this many bytes while it installs.
}

var (
	hubPackages = packageSet{"hub", "the hub's client", []string{hubPin}, []string{"huggingface_hub"}, 100e6}

	torchPackages = packageSet{"torch", "PyTorch", []string{
		"torch==2.16.0", "transformers==" + transformersVersion, "peft==0.22.0", "accelerate==1.16.0", "llguidance==1.9.1", hubPin,
	}, []string{"torch", "transformers", "accelerate"}, torchDisk()}

	llamaPackages = packageSet{"llama", "llama.cpp, which is compiled here", []string{"llama-cpp-python==0.3.38"}, []string{"llama_cpp"}, 1e9}
)

func torchDisk() uint64 {
	if runtime.GOOS == "linux" { // There, PyTorch comes with CUDA.
		return 10e9
	}
	return 2e9
}

// with returns a set that shares this one's environment, and has one more package.
func (set packageSet) with(pin, module string) packageSet {
	set.pins = append(slices.Clip(set.pins), pin)
	set.modules = append(slices.Clip(set.modules), module)
	return set
}

// venv is named for the set's first pin, so that a new version of that gets a new environment.
func (p *Provider) venv(set packageSet) string {
	_, version, _ := strings.Cut(set.pins[0], "==")
	return filepath.Join(p.config.Dir, set.name+"-"+version)
}

// marker is the file that an install writes last. Without one, whatever is in the environment does not count.
func (p *Provider) marker(set packageSet) string {
	return filepath.Join(p.venv(set), fmt.Sprintf("installed-%.6x", sha256.Sum256([]byte(strings.Join(set.pins, " ")))))
}

func (p *Provider) installed(set packageSet) bool {
	return exists(p.marker(set)) && exists(p.venv(set), "bin", "python")
}

// python returns an interpreter that has the packages, and installs one if need be.
func (p *Provider) python(ctx context.Context, set packageSet) (string, error) {
	if p.config.Python != "" {
		return p.config.Python, p.checkOwnPython(ctx, set)
	}
	python := filepath.Join(p.venv(set), "bin", "python")
	if p.installed(set) && lacks(ctx, python, set) == "" {
		return python, nil
	}
	unlock, err := p.lock(ctx, p.venv(set))
	if err != nil {
		return "", err
	}
	defer unlock()
	// An upgrade of the system's Python leaves an environment in place, and without its packages.
	if p.installed(set) && lacks(ctx, python, set) != "" && ctx.Err() == nil {
		if err := os.RemoveAll(p.venv(set)); err != nil {
			return "", err
		}
	}
	if !p.installed(set) {
		if err := p.install(ctx, set, python); err != nil {
			return "", cmp.Or(ctx.Err(), fmt.Errorf("set up %s: %w", set.purpose, err))
		}
	}
	return python, nil
}

func (p *Provider) checkOwnPython(ctx context.Context, set packageSet) error {
	if _, err := exec.LookPath(p.config.Python); err != nil {
		return refusef("--local-python: %v: name a Python, or drop it, and dormouse sets one up", err)
	}
	if missing := lacks(ctx, p.config.Python, set); missing != "" {
		return cmp.Or(ctx.Err(), refusef("%s lacks %s: install what it lacks, or drop --local-python", p.config.Python, missing))
	}
	return nil
}

// lacks names the set's modules that an interpreter cannot find, or is "".
func lacks(ctx context.Context, python string, set packageSet) string {
	const script = `import importlib.util as u, sys; sys.exit(", ".join(m for m in sys.argv[1:] if not u.find_spec(m)) or None)`
	if len(set.modules) == 0 {
		return ""
	}
	check := command{args: append([]string{python, "-c", script}, set.modules...), dir: "/", env: environment(forModel)}
	if missing, err := check.run(ctx); err != nil {
		return cmp.Or(lastLine(missing), strings.Join(set.modules, ", "))
	}
	return ""
}

func (p *Provider) install(ctx context.Context, set packageSet, python string) error {
	dir := p.venv(set)
	p.notef("setting up %s, once, in %s: that needs up to %s of disk", set.purpose, dir, humanize.Bytes(set.disk))
	defer p.noteSlowInstall(set)()

	// An environment that was cut short starts afresh. One that serves other pins is added to.
	markers, _ := os.ReadDir(dir)
	markers = slices.DeleteFunc(markers, func(entry os.DirEntry) bool { return !strings.HasPrefix(entry.Name(), "installed-") })
	if len(markers) == 0 || !exists(python) {
		if err := p.makeVenv(ctx, set); err != nil {
			return err
		}
	}
	scratch := filepath.Join(dir, "tmp") // The system's is often too small for these wheels.
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	pip := command{
		args: append([]string{python, "-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--progress-bar=off"}, set.pins...),
		// The user's index and proxy apply, but not their settings for where packages may go.
		env:    append(environment(forPip), "PIP_USER=0", "PIP_TARGET=", "PIP_PREFIX=", "PYTHONUNBUFFERED=1", "TMPDIR="+scratch),
		dir:    scratch,
		onLine: p.noteProgress,
	}
	if os.Getenv("CMAKE_ARGS") == "" && hasCUDA() && onPath("nvcc") { // Only llama.cpp reads it.
		pip.env = append(pip.env, "CMAKE_ARGS=-DGGML_CUDA=on")
	}
	if words, err := pip.run(ctx); err != nil {
		return fmt.Errorf("pip: %w\n%s\nfix that and try again, or give --local-python an interpreter with %s", err, words, strings.Join(set.pins, " "))
	}
	if missing := lacks(ctx, python, set); missing != "" {
		return fmt.Errorf("pip put %s somewhere else: take target and prefix out of its config file", missing)
	}
	p.notef("set up %s", set.purpose)
	return os.WriteFile(p.marker(set), []byte(strings.Join(set.pins, "\n")+"\n"), 0o600)
}

func (p *Provider) makeVenv(ctx context.Context, set packageSet) error {
	if err := os.RemoveAll(p.venv(set)); err != nil {
		return err
	}
	var disk syscall.Statfs_t
	if syscall.Statfs(p.config.Dir, &disk) == nil {
		if free := disk.Bavail * uint64(disk.Bsize); free < set.disk {
			return fmt.Errorf("its disk has only %s free: make room, or choose another --data-dir", humanize.Bytes(free))
		}
	}
	for _, python := range []string{cmp.Or(p.config.SetupPython, "python3"), "python3", "python3.13", "python3.12", "python3.11", "python3.14"} {
		recent := command{args: []string{python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"}, env: environment(forPip)}
		if _, err := recent.run(ctx); err != nil {
			continue
		}
		if words, err := (command{args: []string{python, "-m", "venv", p.venv(set)}, env: environment(forPip)}).run(ctx); err != nil {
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

// noteSlowInstall breaks the minutes of silence in which pip unpacks or compiles.
func (p *Provider) noteSlowInstall(set packageSet) (stop func()) {
	began, ticker, done := time.Now(), time.NewTicker(20*time.Second), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				p.notef("  still setting up %s (%s)", set.name, time.Since(began).Round(time.Second))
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
	if locked, _ := lock.TryLock(); !locked {
		p.notef("waiting for another process to finish with %s", path)
		if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return func() { _ = lock.Close() }, nil
}
