package packages_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/packages"
	"github.com/dormouse/dormouse/internal/testkit/indextest"
)

func newInstaller(t *testing.T, dir string, progress func(string)) packages.Installer {
	t.Helper()
	bench, err := kernel.New(kernel.Config{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, bench.Close()) })
	installer, err := bench.Installer(t.Context(), progress)
	require.NoError(t, err)
	return installer
}

func TestIndexIsTheUsersOwn(t *testing.T) {
	pips := indextest.New(t, indextest.Package{Name: "jam", Version: "1"})
	uvs := indextest.New(t, indextest.Package{Name: "jam", Version: "2"})
	pips.Use()
	dir := t.TempDir()
	write := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	pipConf := write("pip.conf", "\ufeff[global]\r\nindex_url = /nowhere\r\nfind-links =\r\n  /gone\r\n[install]\r\nindex-url: "+pips.URL)
	uvToml := write("uv.toml", fmt.Sprintf("[[index]]\nurl = %q\ndefault = true", uvs.URL))
	installer := newInstaller(t, filepath.Join(dir, "data"), func(string) {})

	for _, tc := range []struct {
		name string
		env  map[string]string
		want string
	}{
		{"pip.conf, and not a uv.toml above the data folder", map[string]string{"PIP_INDEX_URL": "", "PIP_CONFIG_FILE": pipConf, "UV_NO_CONFIG": "0"}, "jam==1"},
		{"uv's file beats pip", map[string]string{"UV_CONFIG_FILE": uvToml, "UV_NO_CONFIG": "0"}, "jam==2"},
		{"no index", map[string]string{"PIP_NO_INDEX": "true"}, "jam was not found"},
		{"a key in the path", map[string]string{"PIP_INDEX_URL": pips.URL + "/broken/" + indextest.Password, "UV_HTTP_RETRIES": "0"}, "uv failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Chdir(dir)
			t.Setenv("XDG_CONFIG_HOME", t.TempDir())
			for name, value := range tc.env {
				t.Setenv(name, value)
			}
			versions, err := installer.Resolve(t.Context(), packages.Request{Requirements: []string{"jam"}})
			assert.Contains(t, fmt.Sprint(versions, err), tc.want)
			assert.NotContains(t, fmt.Sprint(err), indextest.Password)
		})
	}
}

func TestRecordedPackageStaysWhenNothingNeedsIt(t *testing.T) {
	indextest.New(t,
		indextest.Package{Name: "jam", Version: "1", Requires: []string{"toast<3"}},
		indextest.Package{Name: "toast", Version: "1", Requires: []string{"jam"}},
		indextest.Package{Name: "toast", Version: "2"}, indextest.Package{Name: "toast", Version: "3"},
	).Use()
	installer := newInstaller(t, t.TempDir(), func(string) {})
	for asked, want := range map[string][]string{
		"toast==2":                    {"jam==1", "toast==2"},
		`toast; python_version < "3"`: {"jam==1", "toast==1"},
		"toast==3":                    {"toast==3"}, // It cannot be had beside jam.
	} {
		versions, err := installer.Resolve(t.Context(), packages.Request{Requirements: []string{asked}, New: []string{asked}, Recorded: []string{"jam==1", "toast==1"}})
		require.NoError(t, err)
		assert.Equal(t, want, versions, asked)
	}
}

func TestInstallsThatComeTogetherMakeOneEnvironment(t *testing.T) {
	indextest.New(t, indextest.Package{Name: "jam", Version: "1"}).Use()
	var made atomic.Int32
	installer := newInstaller(t, filepath.Join(t.TempDir(), "Ana's data, too"), func(progress string) {
		if progress == "compiling" {
			made.Add(1)
		}
	})
	var installs sync.WaitGroup
	for range 3 {
		installs.Go(func() {
			environment, err := installer.Install(t.Context(), []string{"jam==1"}, nil)
			assert.NoError(t, err)
			compiled, _ := filepath.Glob(string(environment) + "/lib/*/site-packages/__pycache__/jam.*.pyc")
			assert.Len(t, compiled, 1)
		})
	}
	installs.Wait()
	assert.EqualValues(t, 1, made.Load())
}

func TestFilesThatAPowerCutLeftEmptyAreNotInstalled(t *testing.T) {
	indextest.New(t, indextest.Package{Name: "jam", Version: "1"}).Use()
	t.Setenv("UV_CACHE_DIR", "")
	installer := newInstaller(t, t.TempDir(), func(string) {})
	install := func() (environment, module string) {
		made, err := installer.Install(t.Context(), []string{"jam==1"}, nil)
		require.NoError(t, err)
		found, _ := filepath.Glob(string(made) + "/lib/*/site-packages/jam.py")
		require.Len(t, found, 1)
		return string(made), found[0]
	}

	// The module is a link into uv's cache. The draft that had it is left in a scratch folder from before the boot.
	environment, module := install()
	require.NoError(t, os.Truncate(module, 0))
	scratch := filepath.Join(installer.Dir, "installs", "scratch", "cut")
	require.NoError(t, os.Rename(environment, scratch))
	require.NoError(t, os.Chtimes(scratch, time.Time{}, time.Unix(1, 0)))

	_, module = install()
	source, err := os.ReadFile(module)
	require.NoError(t, err)
	assert.Contains(t, string(source), "__version__")
}
