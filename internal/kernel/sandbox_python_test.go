//go:build linux

package kernel_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestScienceWorksInTheSandbox(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	// The oldest Landlock has the strictest filter.
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: python, Sandbox: kernel.Sandbox{}.WithABI(1)})
	s.eval(t, `
import numpy as np, pandas as pd
pd.DataFrame(np.linalg.inv(np.eye(200))[:, :2]).to_csv("table.csv")
pd.read_csv("table.csv").plot().figure.savefig("plot.png")`)
	assert.FileExists(t, filepath.Join(s.dir, "workspaces", "alice", "plot.png"))
}

func TestCellImportsFromAllOfItsPythonAndReadsNothingBeside(t *testing.T) {
	python := sharedFixture(t).python
	project, extra := t.TempDir(), t.TempDir()
	require.NoError(t, exec.CommandContext(t.Context(), python, "-m", "venv", "--without-pip", project).Run())
	packages, err := filepath.Glob(project + "/lib/*/site-packages")
	require.NoError(t, err)

	plant(t, packages[0]+"/installed.py", "")
	plant(t, packages[0]+"/editable.pth", project+"/src\nimport __editable___mapped_finder")
	plant(t, project+"/src/editable.py", "")
	plant(t, packages[0]+"/__editable___mapped_finder.py", fmt.Sprintf("MAPPING = {'mapped': %q}", project+"/mapped"))
	mapped := plant(t, project+"/mapped/__init__.py", "")
	plant(t, extra+"/on_path.py", "")
	secrets := []string{plant(t, project+"/.env", "secret"), plant(t, project+"/src/.env", "secret"), plant(t, extra+"/data/store.db", "secret")}
	t.Setenv("PYTHONPATH", extra+":.")
	t.Chdir(project)

	for _, off := range []bool{false, true} {
		s := startWith(t, kernel.Config{Dir: extra + "/data", Python: project + "/bin/python", Sandbox: kernel.Sandbox{Off: off}})
		s.eval(t, fmt.Sprintf("import installed, editable, on_path; open(%q)", mapped))
		for _, secret := range secrets {
			assert.Equal(t, !off, strings.Contains(s.run(t, fmt.Sprintf("open(%q)", secret)).Error, "PermissionError"), secret)
		}
	}
}

func TestPythonInACommandIsTheCellsOwnWhateverItsName(t *testing.T) {
	t.Parallel()
	venv := filepath.Join(t.TempDir(), "Ada's venv")
	require.NoError(t, exec.CommandContext(t.Context(), sharedFixture(t).python, "-m", "venv", "--without-pip", venv).Run())
	interpreter, err := filepath.EvalSymlinks(venv + "/bin/python")
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(venv+"/bin"))
	require.NoError(t, os.Mkdir(venv+"/bin", 0o700))
	require.NoError(t, os.Symlink(interpreter, venv+"/bin/snake"))

	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: venv + "/bin/snake"})

	for _, name := range []string{"python", "python3"} {
		assert.Contains(t, s.eval(t, fmt.Sprintf(`workspace.run([%q, "-c", "import sys; print(sys.prefix)"])`, name)), venv)
	}
}

func TestDescriptorThatTheWorkerInheritedDoesNotReachACell(t *testing.T) {
	secret := plant(t, filepath.Join(t.TempDir(), "secret"), "secret")
	leaked, err := syscall.Open(secret, syscall.O_RDONLY, 0) // without O_CLOEXEC
	require.NoError(t, err)
	defer func() { _ = syscall.Close(leaked) }()

	held := startIn(t, kernel.Sandbox{}).eval(t, "[os.path.realpath(entry) for entry in os.scandir('/proc/self/fd')]")
	assert.Contains(t, held, "/dev/null")
	assert.NotContains(t, held, secret)
	assert.NotContains(t, held, "seccomp")
}

func TestSharedMemoryOfOthersCannotBeFound(t *testing.T) {
	t.Parallel()
	file, err := os.CreateTemp("/dev/shm", "sandbox-test")
	require.NoError(t, err)
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	read := fmt.Sprintf("open(%q)", file.Name())
	startIn(t, kernel.Sandbox{Off: true}).eval(t, "os.listdir('/dev/shm'); "+read)

	s := startIn(t, kernel.Sandbox{})
	assert.Contains(t, s.run(t, "os.listdir('/dev/shm')").Error, "PermissionError")
	if exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", "true").Run() == nil {
		assert.Contains(t, s.run(t, read).Error, "FileNotFoundError", "where namespaces are allowed, it is private")
	}
}

// Root has another way in than other users: it drops capabilities, and needs no user namespace.
func TestSandboxHoldsForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	const python, nobody = "/usr/bin/python3", 65534
	if os.Geteuid() != 0 {
		return // The other tests have just shown it.
	}
	if _, err := open(t, kernel.Config{Dir: t.TempDir(), Python: python}).Check(t.Context()); err != nil {
		testenv.Missing(t, err.Error())
	}
	// The binary's own folder is root's alone, so the user runs it through a descriptor.
	self, err := os.Open("/proc/self/exe")
	require.NoError(t, err)
	defer func() { _ = self.Close() }()
	cmd := exec.CommandContext(t.Context(), "/proc/self/fd/3", "-test.v", "-test.run",
		"^Test(CellCannotReachOutside|OrdinaryPython.*|SharedMemory.*|LimitsHold.*|ProcessesOfOthers.*|QuotaIsMet.*)$/(control|ABI_[14]|one_file|deleted_files)$")
	cmd.ExtraFiles = []*os.File{self}
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin", "DORMOUSE_TEST_PYTHON=" + python}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: TestCellCannotReachOutside/ABI_1")
}
