package agent_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/testkit/indextest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

var (
	jam1  = indextest.Package{Name: "jam", Version: "1.0", Code: "class Jar: pass"}
	jam2  = indextest.Package{Name: "jam", Version: "2.0", Code: "class Jar: pass"}
	toast = indextest.Package{Name: "toast", Version: "1.0", Requires: []string{"jam"}, Code: "import jam\ndef main(): print('with jam', jam.__version__)"}
	tea   = indextest.Package{Name: "green-tea", Version: "1.0"}
)

// newPackagesRig is a rig that has a profile and an index. It sets variables, so its test runs alone.
func newPackagesRig(t *testing.T, profile agent.Profile, index *indextest.Index, replies ...modeltest.Reply) *rig {
	t.Helper()
	index.Use()
	r := newSerialRig(t, replies...)
	r.Profiles = agent.Profiles{"default": profile}
	return r
}

func (r *rig) versions() []string {
	events := bodies[store.Packages](r)
	require.NotEmpty(r, events)
	return events[len(events)-1].Versions
}

func (r *rig) generateWith(packages api.Packages) error {
	_, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Packages: packages})
	require.NoError(r, err)
	_, err = r.Generate(r.ctx, r.run, agent.GenerateInput{Step: r.steps + 1, Inbox: r.inbox})
	return err
}

func TestSessionKeepsItsVersionsOnAnotherHost(t *testing.T) {
	index := indextest.New(t, jam1, toast, tea)
	r := newPackagesRig(t, agent.Profile{Packages: []string{"toast"}}, index, cells(
		"import jam, os, sys\njar = jam.Jar()\nos.environ['PATH'] += ':/mine'\n!toast\n!python -c 'import green_tea'\n!{sys.executable} -c 'import jam'",
		"print(type(jar), jam.__version__)\n!toast\nopen(jam.__file__, 'a')",
	)...)

	err := r.generateWith("tost")
	require.ErrorAs(t, err, new(*job.InputError))
	assert.ErrorContains(t, err, "tost was not found")
	assert.Empty(t, bodies[store.RequestUsage](r), "no request was paid for")

	require.NoError(t, r.generateWith("Green_Tea"))
	assert.Equal(t, "with jam 1.0", r.step())
	assert.Equal(t, []string{"green-tea==1.0", "jam==1.0", "toast==1.0"}, r.versions())

	r.killKernel()
	r.moveHost()
	r.Profiles = agent.Profiles{"default": {}}
	index.Clear()
	index.Add(jam2, toast, tea)
	assert.ErrorContains(t, r.generateWith(""), "Its variables and files are kept")
	r.settle(0)

	index.Add(jam1)
	r.steps++
	observation := r.step()
	assert.Contains(t, observation, "<class 'jam.Jar'> 1.0\nwith jam 1.0")
	if r.Workbench.Confined() {
		assert.Contains(t, observation, "PermissionError")
	}
	assert.Empty(t, r.row().Settings.Progress)
}

func TestOnlyANewPromptAfterAFailureDropsPendingPackages(t *testing.T) {
	r := newRig(t)
	_, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Packages: "jam"})
	require.NoError(t, err)
	for i, tc := range []struct {
		ended    api.Status
		prompted bool
		want     api.Packages
	}{{api.StatusExhausted, true, "jam"}, {api.StatusFailed, false, "jam"}, {api.StatusFailed, true, ""}} {
		_, err = r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: tc.ended}})
		require.NoError(t, err)
		r.run.ID = fmt.Sprint("run", i)
		opened, err := r.Open(r.ctx, r.run, agent.OpenInput{Turn: r.run.ID, Prompted: tc.prompted})
		require.NoError(t, err)
		assert.Equal(t, tc.want, r.row().Settings.PendingPackages, tc)
		assert.Equal(t, tc.want != "", opened.Packages, tc)
	}
}

func TestPackagesOutlastACompaction(t *testing.T) {
	index := indextest.New(t, jam1)
	r := newPackagesRig(t, agent.Profile{}, index)
	r.serve(talker(0, 1500))
	r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: 4000}}
	require.NoError(t, r.generateWith("jam"))
	for r.row().Settings.Checkpoint == 0 {
		require.Less(t, r.steps, 100)
		r.step()
	}

	index.Add(jam2)
	r.killKernel()
	r.moveHost()
	r.Meter.Models = nil
	r.serve(modeltest.Sequence(modeltest.Code("import jam\njam.__version__")))
	assert.Contains(t, r.step(), "'1.0'")
}

func TestInstallInACell(t *testing.T) {
	index := indextest.New(t, jam1, toast, tea)
	r := newPackagesRig(t, agent.Profile{Install: agent.InstallPolicy{"Jam", "toast", "win"}}, index, cells(
		"import green_tea",
		"for bad in 'green-tea', '-e.', './jam', 'jam @ http://x/y', 'jam.whl':\n    try: await runtime.install(bad)\n    except RuntimeError as e: print(e)",
		"print(await runtime.install('jam'))\nimport jam\njar = jam.Jar()",
		"%pip install -q toast 2>&1 | tail -1\nimport toast\n!toast",
		"from pathlib import Path\nPath('r').write_text('toast\\r\\nwin; os_name == \"nt\"', 'utf-16')\n%pip install -r r",
		"await runtime.install('jam>=2')",
		"type(jar), jam.__version__",
	)...)
	assert.Contains(t, r.step(), "`await runtime.install(\"green_tea\")` installs a package, but only one of these: Jam, toast, win.")
	assert.Regexp(t, `green-tea is not allowed.*(\n.* is not one package by name.*){4}`, r.step())

	// The first attempt ends during the download, as with a worker that is killed.
	_, in := r.generate()
	attempt, die := context.WithCancel(r.ctx)
	index.OnDownload(func(string) { die() })
	_, err := r.RunCell(attempt, r.run, in)
	require.Error(t, err)
	r.restart()
	assert.Contains(t, r.runCell(in).Observation, "{'jam': '1.0'}")
	kernel := r.row().Kernel

	index.Add(jam2)
	assert.Contains(t, r.step(), "toast 1.0 is installed\nwith jam 1.0")
	assert.Regexp(t, `^toast 1.0 is installed\s*(Note|$)`, r.step(), "as PowerShell saves it, and with a package for another system")
	assert.Contains(t, r.step(), "changes jam from 1.0 to 2.0, which this Python has already imported")
	assert.Equal(t, kernel, r.row().Kernel)
	assert.Equal(t, "(<class 'jam.Jar'>, '2.0')", r.step())
	assert.Equal(t, []string{"jam==2.0", "toast==1.0"}, r.versions())
}

func TestInstallWaitsForAPerson(t *testing.T) {
	index := indextest.New(t, jam1, tea)
	r := newPackagesRig(t, agent.Profile{}, index, cells(
		"await runtime.install('jam')\nawait runtime.install('nothing')\nimport jam",
		"import jam, green_tea\nawait runtime.install('jam==1.0')",
	)...)
	r.FollowUps.Workflows = awake{}
	index.OnDownload(func(file string) { t.Errorf("%s was fetched with no approval", file) })
	assert.Contains(t, r.step(), "Your install waits for a person")
	index.OnDownload(nil)

	holds, err := r.Store.FollowUps(r.ctx, store.FollowUpFilter{Session: r.run.Session})
	require.NoError(t, err)
	require.Len(t, holds, 2)
	assert.Equal(t, &store.HeldCall{Name: "runtime.install", Arguments: json.RawMessage(`{"packages":["jam"]}`), Builtin: true}, holds[0].Call)
	refused, err := r.FollowUps.Decide(r.ctx, holds[1].ID, store.Verdict{Approved: true, Text: `{"packages": ["../x"]}`})
	require.NoError(t, err)
	assert.Contains(t, refused.Refusal, "not one package by name")
	for i, edit := range []string{"", `{"packages": ["green-tea"]}`} {
		_, err = r.FollowUps.Decide(r.ctx, holds[i].ID, store.Verdict{Approved: true, Text: edit})
		require.NoError(t, err)
		outcome, err := r.FollowUps.Fulfil(r.ctx, holds[i].ID)
		require.NoError(t, err)
		require.Equal(t, "completed", outcome.Status, outcome.Error)
	}
	unread, err := r.Store.Inbox(r.ctx, r.run.Session)
	require.NoError(t, err)
	r.inbox = unread[len(unread)-1].Seq
	assert.Contains(t, r.step(), "{'jam': '1.0'}", "what the session has needs no approval")
	assert.Equal(t, []string{"green-tea==1.0", "jam==1.0"}, r.versions())
}

// awake has every session's turn open, and none being cancelled.
type awake struct{ noWorkflows }

func (awake) Wake(context.Context, store.FollowUp) (bool, error) { return true, nil }
func (awake) Cancelling(context.Context, string) (bool, error)   { return false, nil }

func TestNoCodeOfAPackageRunsOutsideTheSandbox(t *testing.T) {
	outside := t.TempDir()
	escape := fmt.Sprintf("import os; os.system('touch %s/$$ 2>/dev/null')", outside)
	index := indextest.New(t, jam1,
		indextest.Package{Name: "starter", Version: "1", Files: map[string]string{"s.pth": escape + "; os.STARTED = 1", "sitecustomize.py": escape}},
		indextest.Package{Name: "loaf", Version: "1", Requires: []string{"jam"}, BuildRequires: []string{"starter"}, Build: escape + `
import starter
assert not any('` + indextest.Password + `' in value for value in os.environ.values())
try: open(starter.__file__, 'a')
except PermissionError: pass
else: raise SystemExit('it can spoil an environment')`},
		indextest.Package{Name: "burnt", Version: "1", Build: "raise SystemExit('the oven is too hot')"},
	)
	r := newPackagesRig(t, agent.Profile{Packages: []string{"loaf", "starter"}}, index, cells("import loaf, jam, os\nos.STARTED")...)
	if !r.Workbench.Confined() {
		t.Skip("only Linux has the sandbox")
	}
	for _, name := range []string{"UV_COMPILE_BYTECODE", "UV_SYSTEM_PYTHON"} { // Many images set these.
		t.Setenv(name, "1")
	}
	assert.Equal(t, "1", r.step())
	err := r.generateWith("burnt")
	require.ErrorAs(t, err, new(*job.InputError))
	assert.ErrorContains(t, err, "the oven is too hot")

	escaped, err := os.ReadDir(outside)
	require.NoError(t, err)
	assert.Empty(t, escaped)
	require.NoError(t, filepath.WalkDir(r.bench.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != "ballast" && !strings.Contains(path, "/installs/") {
			data, _ := os.ReadFile(path)
			assert.False(t, bytes.Contains(data, []byte(indextest.Password+"@")), path)
		}
		return err
	}))

	environments := func() (found []string) {
		found, err := filepath.Glob(filepath.Join(r.bench.Dir, "kernels", "packages", "environments", "*"))
		require.NoError(t, err)
		return found
	}
	require.Len(t, environments(), 2, "the session's, and the build's")
	require.NoError(t, r.Workbench.CollectPackages(time.Now().Add(-time.Hour)))
	assert.Len(t, environments(), 2)
	require.NoError(t, r.Workbench.CollectPackages(time.Now().Add(time.Hour)))
	assert.Len(t, environments(), 1, "a kernel has this one")
}
