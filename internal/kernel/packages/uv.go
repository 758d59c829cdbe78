package packages

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
)

// guard is the one file in the interpreter that uv gets. uv itself runs in /, and a build backend must be called in its
// source tree. So before any other code, it ends a Python that starts elsewhere, and notes the tree in the file "sources".
const guard = `import os, sys; os.getcwd() == "/" or exec("try: os.write(os.open(sys.prefix + '/sources', ` +
	`os.O_WRONLY | os.O_CREAT | os.O_APPEND), os.getcwdb() + bytes(1))\nfinally: os._exit(1)")` + "\n"

// uv is the program, with the variables and the flags that give it the user's settings.
type uv struct {
	path  string
	env   variables
	flags []string
}

func (in Installer) pinnedUV() pinned.Cache { return pinned.UV.In(in.join(sharedDir)) }

// uvPath returns the path of the uv that installs use, or "" if the first of them must fetch one.
func (in Installer) uvPath() string {
	if path, err := exec.LookPath("uv"); err == nil {
		return path
	}
	if in.pinnedUV().Installed() {
		return in.pinnedUV().File()
	}
	return ""
}

// Check says which uv and which index an install would use, or why none could work. It writes and fetches nothing.
func (in Installer) Check(ctx context.Context) (description string, _ error) {
	pip, err := in.pipSettings(ctx)
	if err != nil {
		return "", err
	}
	index := "from uv's index, by default PyPI"
	if named := cmp.Or(os.Getenv("UV_DEFAULT_INDEX"), os.Getenv("UV_INDEX_URL")); named != "" {
		index = "from " + pinned.WithoutKeys(named)
	} else if pip["index-url"] != "" {
		index = "from " + pinned.WithoutKeys(pip["index-url"]) + ", unless a uv.toml names another index"
	}
	if path := in.uvPath(); path != "" {
		version, err := exec.CommandContext(ctx, path, "--version").Output()
		if err != nil {
			return "", fmt.Errorf("%s does not run: %w: install uv again", path, err)
		}
		return fmt.Sprintf("%s at %s\n%s", bytes.TrimSpace(version), path, index), nil
	}
	hasPip := exec.CommandContext(ctx, in.Python.Path, "-I", "-c", "import pip")
	if hasPip.Run() != nil {
		return "", fmt.Errorf("there is no uv on PATH, and %s has no pip to fetch one with: install either", in.Python.Path)
	}
	return "uv " + pinned.UV.Version + " will be fetched into the data folder for the first install\n" + index, nil
}

// findUV gives the install its uv, with the user's settings and the guarded interpreter.
func (i *install) findUV(ctx context.Context) error {
	if i.uvPath() == "" {
		i.Progress("fetching uv " + pinned.UV.Version + ", once")
		if err := i.pinnedUV().Install(ctx, i.Python.Path); err != nil {
			return fmt.Errorf("uv could not be fetched: %w: put uv on the worker's PATH", err)
		}
	}
	i.uv = &uv{path: i.uvPath(), env: uvVariables(i.join(cacheDir))}
	site, err := i.venv(ctx, i.guarded())
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(site, "0.pth"), []byte(guard), 0o600); err != nil {
		return err
	}
	return i.usePipSettings(ctx)
}

// guarded is the environment of the interpreter that has the [guard]. Its path is longer than that of any other.
func (i *install) guarded() string { return filepath.Join(i.scratch, "guarded") }

// venv makes an empty virtual environment, and returns its site-packages.
func (i *install) venv(ctx context.Context, dir string) (site string, _ error) {
	if _, err := i.run(ctx, i.uv.env, "venv", "--no-project", "--python", i.Python.Path, dir); err != nil {
		return "", err
	}
	return siteOf(dir), nil
}

func siteOf(environment string) string {
	found, _ := os.ReadDir(filepath.Join(environment, "lib")) // Without it, whoever uses the path fails.
	i := slices.IndexFunc(found, func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), "py") })
	if i < 0 {
		return filepath.Join(environment, "site-packages")
	}
	return filepath.Join(environment, "lib", found[i].Name(), "site-packages")
}

// pip runs a command of "uv pip". Each time that it fails for want of a build, the sandbox makes that wheel, and the
// command runs again. Only this command sees those wheels, so a build can affect nothing that does not need it.
func (i *install) pip(ctx context.Context, args ...string) error {
	args = slices.Concat([]string{"pip"}, args, i.uv.flags, []string{"--python", filepath.Join(i.guarded(), "bin", "python"), "--no-build-isolation"})
	env := slices.Clone(i.uv.env)
	var built []string
	var unreachable error
	for {
		_, err := i.run(ctx, env, args...)
		trees := i.takeTrees()
		switch {
		case err == nil:
			return nil
		case len(trees) > 0:
		case unreachable != nil:
			return unreachable
		case isUnavailable(err), ctx.Err() != nil:
			return err
		default:
			unreachable = err
			i.Progress("the index gave no answer, so trying what is cached")
			env.set("UV_OFFLINE", "1")
		}
		for _, tree := range trees {
			from, err := readSource(tree)
			if err != nil {
				return err
			}
			if slices.Contains(built, from.digest) {
				return &UnavailableError{"the build of " + from.name + " made a wheel of another name, version or platform: ask for another version"}
			}
			wheels, err := i.wheel(ctx, from)
			if err != nil {
				return err
			}
			built = append(built, from.digest)
			env.add("UV_FIND_LINKS", ",", fileURL(wheels))
		}
	}
}

// takeTrees returns the source trees that the [guard] has kept uv from building since the last call.
func (i *install) takeTrees() []string {
	path := filepath.Join(i.guarded(), "sources")
	noted, _ := os.ReadFile(path) // It is there only if there were any.
	_ = os.Remove(path)
	return slices.Compact(slices.Sorted(strings.FieldsFuncSeq(string(noted), func(r rune) bool { return r == 0 })))
}

// fileURL has none of the characters that part uv's lists.
func fileURL(path string) string {
	return strings.ReplaceAll((&url.URL{Scheme: "file", Path: path}).String(), ",", "%2C")
}

var (
	downloadLine = regexp.MustCompile(`^Downloading [\w.-]+ \([\w. ]+\)$`)
	routineLine  = regexp.MustCompile(`^(Using|Resolved|Download(ing|ed)|Prepared|Creating|Activate) `)
)

// run returns what uv printed. It runs in /, where no project's settings and no file of a cell can be found.
func (i *install) run(ctx context.Context, env variables, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, i.uv.path, append(args, "--color=never", "--no-python-downloads")...)
	cmd.Dir = "/"
	cmd.Env = env
	cmd.WaitDelay = time.Second
	var stdout strings.Builder
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", fmt.Errorf("run uv: %w", err)
	}
	var said []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		line := strings.Trim(lines.Text(), " ×╰├─▶│")
		if downloadLine.MatchString(line) {
			i.Progress("d" + line[1:])
		} else if line != "" && !routineLine.MatchString(line) {
			said = append(said, strings.TrimPrefix(line, "error: "))
		}
	}
	_ = stderr.Close() // After a line that is too long, uv must not wait for a reader.
	if err := cmd.Wait(); err != nil {
		return "", uvError(err, strings.Join(said, " "))
	}
	return stdout.String(), nil
}

func uvError(exit error, said string) error {
	said = fmt.Sprintf("%.2000s", pinned.WithoutKeys(strings.ReplaceAll(said, " cause: ", ": ")))
	if _, why, unsolvable := strings.Cut(said, "No solution found when resolving dependencies"); unsolvable {
		return &UnavailableError{strings.TrimLeft(why, ": ")}
	}
	return fmt.Errorf("uv failed (%w): %s", exit, said)
}
