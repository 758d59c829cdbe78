package testenv

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
)

// UsePickler puts the pinned cloudpickle on this process's PYTHONPATH, which kernels inherit, so
// that a fresh data folder does not run pip. Call it from TestMain. Every [Env] has it already.
func UsePickler() {
	if dir, err := pickler(); err == nil {
		_ = os.Setenv("PYTHONPATH", dir) // It fails only for a malformed name.
	}
}

// NeedPickler calls [Missing] if cloudpickle could not be installed, as when offline.
func NeedPickler(t testing.TB) {
	t.Helper()
	if _, err := pickler(); err != nil {
		Missing(t, "cloudpickle could not be installed: "+err.Error())
	}
}

// pickler installs cloudpickle in the module's .cache folder, once for all test packages.
var pickler = sync.OnceValues(func() (dir string, _ error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	cache := pinned.Cloudpickle.In(filepath.Join(root, ".cache", "packages"))
	return cache.Dir(), cache.Install(context.Background(), cmp.Or(os.Getenv("DORMOUSE_TEST_PYTHON"), "python3"))
})
