package kernel

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// An Interpreter is the Python that runs cells.
type Interpreter struct {
	Path    string // its sys.executable
	Version string // such as "3.12.1"
}

// python is what an interpreter says of itself in the worker's own environment. A shim, such as
// pyenv's, could not find it again from a kernel's scrubbed one.
type python struct {
	Path     string `json:"path"`
	Version  [3]int `json:"version"`
	UserBase string `json:"user_base"`

	Prefixes []string `json:"prefixes"` // where it is installed, and its virtual environment
	Imports  []string `json:"imports"`  // its sys.path, and the packages installed as editable
	Sites    []string `json:"sites"`    // those of its sys.path that packages are installed in
}

// probe also runs on Python 2, so that the error can name the version. It first drops the working
// directory from the path, where a json.py may lie.
const probe = `import sys
sys.path = [p for p in sys.path if p]
import json, site
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
editable = [path + end for f in finders for path in getattr(f, "MAPPING", {}).values() for end in ("", ".py")]
print(json.dumps({
    "path": sys.executable, "version": sys.version_info[:3], "user_base": site.getuserbase(),
    "prefixes": list({getattr(sys, name, sys.prefix) for name in ("prefix", "base_prefix", "base_exec_prefix")}),
    "imports": sys.path + editable,
    "sites": [p for p in sys.path if p in site.getsitepackages() + [site.getusersitepackages()]],
}))`

// inherited names the only variables of the worker that reach a cell.
var inherited = []string{
	"LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
	"TZ", "USER", "LOGNAME",
	"PYTHONHOME", "PYTHONPATH", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH",
	"SSL_CERT_DIR", "SSL_CERT_FILE",
}

// Check finds the interpreter, and says what to do if cells cannot run on it.
func (w *Workbench) Check(ctx context.Context) (Interpreter, error) {
	p, err := w.findPython(ctx)
	if err != nil {
		return Interpreter{}, err
	}
	return Interpreter{Path: p.Path, Version: p.version()}, nil
}

// findPython remembers only success, so installing Python fixes a worker that is already running.
func (w *Workbench) findPython(ctx context.Context) (*python, error) {
	w.pythonMu.Lock()
	defer w.pythonMu.Unlock()
	if w.python == nil {
		p, err := probePython(ctx, w.config.Python)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, fmt.Errorf("%w: install Python 3.10 or later, or name one with --python", err)
		}
		w.python = p
	}
	return w.python, nil
}

func probePython(ctx context.Context, name string) (*python, error) {
	cmd := exec.CommandContext(ctx, name, "-c", probe)
	// A kernel starts elsewhere, so a relative entry would only open the worker's folder to cells.
	cmd.Env = append(os.Environ(), "PYTHONPATH="+strings.Join(absolutePaths("PYTHONPATH"), string(filepath.ListSeparator)))
	cmd.WaitDelay = exitTimeout
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s failed: %w", name, withLastLine(err, exit.Stderr))
	} else if err != nil {
		return nil, fmt.Errorf("cannot run Python: %w", err)
	}

	var p python
	if err := json.Unmarshal(lastLine(out), &p); err != nil || p.Path == "" {
		return nil, fmt.Errorf("%s is not a Python interpreter", name)
	}
	if slices.Compare(p.Version[:], []int{3, 10}) < 0 {
		return nil, fmt.Errorf("%s is Python %s, which is too old", name, p.version())
	}
	return &p, nil
}

func (p *python) version() string {
	return fmt.Sprintf("%d.%d.%d", p.Version[0], p.Version[1], p.Version[2])
}

// paths are what a cell must read for this Python to work. They need not exist.
func (p *python) paths() []string {
	paths := slices.Concat([]string{p.Path}, p.Imports, absolutePaths("LD_LIBRARY_PATH"), absolutePaths("SSL_CERT_DIR"), absolutePaths("SSL_CERT_FILE"))
	for _, prefix := range p.Prefixes { // Not the whole of it, which may be a project's own folder.
		for _, name := range []string{"pyvenv.cfg", "bin", "lib", "lib64", "libexec", "include", "share", "ssl", "etc/fonts"} {
			paths = append(paths, filepath.Join(prefix, name))
		}
	}
	return paths
}

func absolutePaths(variable string) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv(variable)), func(path string) bool { return !filepath.IsAbs(path) })
}

// writeAliases makes "python" and "python3" mean this interpreter, where its own folder does not: Debian and macOS have
// no "python". They are scripts under dir, as a link would hide a virtual environment. It returns their folder, if any.
func (p *python) writeAliases(dir string) (folders []string, _ error) {
	own, err := os.Stat(p.Path)
	if err != nil {
		return nil, err
	}
	script := fmt.Appendf(nil, "#!/bin/sh\nexec '%s' \"$@\"\n", strings.ReplaceAll(p.Path, "'", `'\''`))
	bin := filepath.Join(dir, fmt.Sprintf("bin-%.8x", sha256.Sum256(script)))
	for _, name := range []string{"python", "python3"} {
		if info, err := os.Stat(filepath.Join(filepath.Dir(p.Path), name)); err == nil && os.SameFile(info, own) {
			continue
		}
		folders = []string{bin}
		if err := os.MkdirAll(bin, 0o700); err != nil {
			return nil, err
		}
		draft := filepath.Join(bin, "."+rand.Text()) // A cell may be running the one that is there.
		if err := os.WriteFile(draft, script, 0o700); err != nil {
			return nil, err
		}
		if err := os.Rename(draft, filepath.Join(bin, name)); err != nil {
			return nil, err
		}
	}
	return folders, nil
}

// environment is all that a kernel starts with. Binding it adds HOME and TMPDIR.
func (p *python) environment(aliases ...string) []string {
	// The interpreter's folder comes before the worker's, so that "pip" in a subprocess means this one's.
	path := slices.Concat(aliases, []string{filepath.Dir(p.Path)}, filepath.SplitList(os.Getenv("PATH")))
	env := []string{
		"PATH=" + strings.Join(path, string(filepath.ListSeparator)),
		"PYTHONUSERBASE=" + p.UserBase, // what "pip install --user" put under the real HOME
		"PYTHONUNBUFFERED=1",           // keeps prints in order with the output of C code and children
		"PYTHONUTF8=1",
		// A session's hashes must outlast its process. One seed serves all, as kernels are forks of
		// one Python, made before their session is known.
		"PYTHONHASHSEED=0",
	}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// withLastLine adds the line in which a failed Python names its exception.
func withLastLine(err error, output []byte) error {
	if line := lastLine(output); len(line) > 0 {
		return fmt.Errorf("%w (%s)", err, printable(string(line)))
	}
	return err
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}
