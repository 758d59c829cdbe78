// Package python_test runs the Python package's own tests, and installs the package as its users do.
package python_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// run runs a program in a folder, with more variables than the test's own, and returns all that it printed.
func run(t *testing.T, dir string, vars []string, program string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, slices.Concat(os.Environ(), vars)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func mustRun(t *testing.T, dir string, vars []string, program string, args ...string) {
	t.Helper()
	output, err := run(t, dir, vars, program, args...)
	require.NoError(t, err, output)
}

// offline has pip take the package's dependencies from a folder.
func offline(t *testing.T) []string {
	t.Helper()
	wheels := testenv.Setting(t, "DORMOUSE_TEST_WHEELS", "folder with the wheels of the package's dependencies")
	return []string{"PIP_NO_INDEX=1", "PIP_FIND_LINKS=" + wheels, "PIP_NO_CACHE_DIR=1", "PIP_DISABLE_PIP_VERSION_CHECK=1"}
}

// install puts what pip is told in a new virtual environment, and returns that environment's bin folder.
func install(t *testing.T, what string, vars ...string) string {
	t.Helper()
	python, venv := testenv.PackagePython(t), t.TempDir()
	mustRun(t, venv, nil, python, "-m", "venv", "--without-pip", venv)
	mustRun(t, venv, slices.Concat(offline(t), vars), python, "-m", "pip", "--python", venv, "install", "--no-compile", what)
	return filepath.Join(venv, "bin")
}

func TestPackagesOwnSuite(t *testing.T) {
	t.Parallel()
	python := testenv.PackagePython(t)
	mustRun(t, ".", []string{"DORMOUSE_BINARY=" + testenv.Binary(t), "PYTHONDONTWRITEBYTECODE=1"},
		python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=300")
}

func TestWheelRunsItsReadmesProgramWithNoGo(t *testing.T) {
	t.Parallel()
	python, dist := testenv.PackagePython(t), t.TempDir()
	testenv.Binary(t) // The wheel's go build then has nothing to do.
	mustRun(t, ".", append(offline(t), "DORMOUSE_BINARY="), python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", dist, ".")
	wheels, err := filepath.Glob(dist + "/dormouse_agents-*-py3-none-*_*.whl")
	require.NoError(t, err)
	require.Len(t, wheels, 1)
	info, err := os.Stat(wheels[0])
	require.NoError(t, err)
	assert.Less(t, info.Size(), int64(100e6), "PyPI's limit")
	bin := install(t, wheels[0])

	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(readme)
	require.NotNil(t, program)
	quickStart, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	assert.Contains(t, string(quickStart), string(program[0]))
	model := modeltest.New(t, modeltest.Script(modeltest.Code("await local.send(await tools.owner(order=7))")))
	env := testenv.NewEnv(t).With("PATH="+t.TempDir(), "PYTHONPATH=", "OPENAI_BASE_URL="+model.URL+"/responses")

	ran := testenv.StartProgram(t, env, filepath.Join(bin, "python"), "-c", string(program[1])).Wait(t)

	require.Zero(t, ran.Code, ran)
	assert.Equal(t, "ana owns 7\n", ran.Stdout)
	first := model.Await(t, 1)
	assert.Contains(t, first.Messages[0].Content, "await tools.owner(order: int)\n    Who owns an order.")
	assert.NotRegexp(t, `\bana\b`, string(first.Body))
	shown := testenv.StartProgram(t, env, filepath.Join(bin, "dormouse"), "show", "a").Wait(t)
	assert.Contains(t, shown.Stdout, "ana owns 7", shown)
}

func TestGitURLInstalls(t *testing.T) {
	t.Parallel()
	git, repository := testenv.Program(t, "git"), t.TempDir()
	for _, folder := range []string{"building", "src"} {
		require.NoError(t, os.CopyFS(filepath.Join(repository, "python", folder), os.DirFS(folder)))
	}
	for _, name := range []string{".gitignore", "LICENSE", "pyproject.toml", "python/README.md", "python/pyproject.toml", "cmd/dormouse/main.go"} {
		content, err := os.ReadFile(filepath.Join("..", name))
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(repository, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(repository, name), content, 0o600))
	}
	for _, command := range []string{"init", "add .", "commit -m Release", "tag v1.2.3"} {
		mustRun(t, repository, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}, git, strings.Fields("-c user.name=a -c user.email=a@example.com "+command)...)
	}

	// In another folder, Go would compile the whole module again. .ci/release does that.
	bin := install(t, "git+file://"+repository, "DORMOUSE_BINARY="+testenv.Binary(t))

	version, err := run(t, bin, []string{"DORMOUSE_BINARY="}, "./dormouse", "version")
	require.NoError(t, err, version)
	assert.Contains(t, version, "Temporal server")
	mustRun(t, bin, nil, "./python", "-c", "import dormouse, importlib.metadata as m; assert m.version('dormouse-agents') == '1.2.3'")

	onlyGit := t.TempDir()
	require.NoError(t, os.Symlink(git, filepath.Join(onlyGit, "git")))
	output, err := run(t, bin, append(offline(t), "PATH="+onlyGit, "DORMOUSE_BINARY="),
		testenv.PackagePython(t), "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "git+file://"+repository+"#subdirectory=python")
	require.Error(t, err, output)
	assert.Contains(t, output, "go is not on PATH")
}
