package packages

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

// versionsFile lists what an environment holds. It is written last, and its time is that of the environment's last use.
const versionsFile = "versions.txt"

// An Environment is the folder of a virtual environment. The empty one has no packages.
type Environment string

func (e Environment) join(names ...string) string {
	return filepath.Join(string(e), filepath.Join(names...))
}

// Versions returns what the environment holds, each as NAME==VERSION.
func (e Environment) Versions() []string {
	if e == "" {
		return nil
	}
	listed, _ := os.ReadFile(e.join(versionsFile)) // Without it, there is no environment.
	return strings.Fields(string(listed))
}

// claim reports whether the environment is there with these versions, and notes that it is in use.
func (e Environment) claim(versions []string) bool {
	return os.Chtimes(e.join(versionsFile), time.Time{}, time.Now()) == nil && slices.Equal(e.Versions(), versions)
}

// Install returns the environment that has just these versions over the interpreter's own packages, and makes it if it
// is not there. Earlier are versions that the caller had before. They only save time.
func (in Installer) Install(ctx context.Context, versions, earlier []string) (Environment, error) {
	e := in.environment(versions)
	if len(versions) == 0 || e.claim(versions) {
		return e, nil
	}
	return e, in.do(ctx, nil, func(ctx context.Context, i *install) error { return i.make(ctx, versions, earlier) })
}

func (in Installer) environment(versions []string) Environment {
	if len(versions) == 0 {
		return ""
	}
	return Environment(in.join(environmentsDir, in.key(slices.Concat(in.Python.Sites, versions)...)))
}

// make fills a draft, and then gives it the environment's name.
func (i *install) make(ctx context.Context, versions, earlier []string) error {
	e := i.environment(versions)
	lock, err := i.lock(ctx, filepath.Base(string(e)))
	if err != nil {
		return err
	}
	defer lock.Close()
	if e.claim(versions) {
		return nil
	}
	i.Progress("installing " + phrase.Count(len(versions), "package"))
	draft := Environment(filepath.Join(i.scratch, filepath.Base(string(e))))
	site, err := i.venv(ctx, string(draft))
	if err != nil {
		return err
	}
	pins, err := i.write("pins.txt", versions)
	if err != nil {
		return err
	}
	// With --prefix, uv never runs the draft's Python, which would run the packages' .pth files.
	if err := i.pip(ctx, "install", "--requirement", pins, "--no-deps", "--prefix", string(draft), "--link-mode=hardlink", "--no-compile-bytecode"); err != nil {
		return err
	}
	if err := i.layer(draft, site); err != nil {
		return err
	}
	if err := i.retarget(draft, e); err != nil {
		return err
	}
	// Bytecode may have come with a package, so it is taken only from packages that this environment has too.
	if len(earlier) > 0 && !slices.ContainsFunc(earlier, func(pin string) bool { return !slices.Contains(versions, pin) }) {
		linkBytecode(siteOf(string(i.environment(earlier))), site)
	}
	if err := i.compile(ctx, site); err != nil {
		return err
	}
	return i.publish(ctx, draft, e, versions)
}

// publish moves a draft to where the sandbox can read it. It counts only once its versions are written, which is after
// all else is on the disk.
func (i *install) publish(ctx context.Context, draft, e Environment, versions []string) error {
	if err := errors.Join(os.RemoveAll(draft.join(versionsFile)), os.RemoveAll(string(e))); err != nil {
		return err
	}
	if err := os.Rename(string(draft), string(e)); err != nil {
		return err
	}
	if ByName(versions)["matplotlib"] != "" {
		_ = i.listFonts(ctx, e) // Without the list, a session is only slower.
	}
	if err := cmp.Or(ctx.Err(), pinned.SyncTree(string(e))); err != nil {
		return err
	}
	return os.WriteFile(e.join(versionsFile), []byte(strings.Join(versions, "\n")+"\n"), 0o600)
}

// replaceFile never writes through an existing file, which may be a hard link into uv's cache.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return os.WriteFile(path, data, mode)
}

// layer makes the interpreter's own packages and scripts a part of the draft, behind those that it has itself.
func (i *install) layer(draft Environment, site string) error {
	if len(i.Python.Sites) == 0 {
		return nil
	}
	var lines []byte
	for _, dir := range i.Python.Sites {
		literal, _ := json.Marshal(dir) // A string always encodes, and Python reads it as JSON does.
		lines = fmt.Appendf(lines, "import site, sys; %[1]s in sys.path or site.addsitedir(%[1]s)\n", literal)
	}
	if err := replaceFile(filepath.Join(site, "~interpreter.pth"), lines, 0o600); err != nil {
		return err
	}

	// A script such as pytest names its own Python, which lacks the environment's packages.
	for _, script := range i.ownScripts() {
		wrapper := draft.join("bin", filepath.Base(script))
		if _, err := os.Lstat(wrapper); err == nil {
			continue
		}
		text := fmt.Sprintf("#!/bin/sh\nexec \"${0%%/*}/python\" '%s' \"$@\"\n", strings.ReplaceAll(script, "'", `'\''`))
		if err := os.WriteFile(wrapper, []byte(text), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// ownScripts returns the scripts that lie beside the interpreter, and name it in their first lines.
func (i *install) ownScripts() (scripts []string) {
	bin := filepath.Dir(i.Python.Path)
	entries, _ := os.ReadDir(bin) // Cells could not run those either.
	for _, entry := range entries {
		path := filepath.Join(bin, entry.Name())
		if !entry.IsDir() && namesPython(path, bin) {
			scripts = append(scripts, path)
		}
	}
	return scripts
}

// namesPython reports whether a file is a script that starts a Python in the folder bin. A long path takes two lines.
func namesPython(path, bin string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, len(bin)+64)
	n, _ := file.Read(head)
	first, second, _ := strings.Cut(string(head[:n]), "\n")
	return strings.HasPrefix(first, "#!"+bin+"/python") || first == "#!/bin/sh" && strings.HasPrefix(second, "'''exec'") && strings.Contains(second, "/python")
}

// retarget has the draft's scripts name the environment, where they name the guarded one or the draft. Its path is the
// shorter, so each first line stays within the system's limit.
func (i *install) retarget(draft, e Environment) error {
	relative := func(path string) string { return strings.TrimPrefix(path, i.Dir) } // The rest may be quoted.
	paths := strings.NewReplacer(relative(i.guarded()), relative(string(e)), relative(string(draft)), relative(string(e)))
	entries, err := os.ReadDir(draft.join("bin"))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		path := draft.join("bin", entry.Name())
		text, err := os.ReadFile(path)
		if err == nil && bytes.Contains(text, []byte(relative(i.scratch))) {
			err = replaceFile(path, []byte(paths.Replace(string(text))), info.Mode())
		}
		if err != nil {
			return err
		}
	}
	return err
}

// linkBytecode gives a site the bytecode that another has. Python uses it only where the source is the same.
func linkBytecode(from, to string) {
	_ = fs.WalkDir(os.DirFS(from), ".", func(path string, _ fs.DirEntry, _ error) error { // What is missed is compiled.
		if strings.HasSuffix(path, ".pyc") {
			_ = os.Mkdir(filepath.Join(to, filepath.Dir(path)), 0o700)
			_ = os.Link(filepath.Join(from, path), filepath.Join(to, path))
		}
		return nil
	})
}

// compile writes the bytecode that cells could not. The interpreter reads the packages, and imports none of them.
func (i *install) compile(ctx context.Context, site string) error {
	i.Progress("compiling")
	cmd := exec.CommandContext(ctx, i.Python.Path, "-S", "-m", "compileall", "-qq", "-j0", "-x", `site-packages/.*/tests/`, site)
	cmd.Dir = "/"
	cmd.Env = i.Python.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // Its workers would wait for ever.
	_ = cmd.Run()                                                                        // Many packages have a file that is not meant to compile.
	return ctx.Err()
}
