package testenv

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// PackagePython returns an interpreter with pytest and what the Python package imports, or calls [Missing].
// It lacks the package itself, which is in python/src.
func PackagePython(t testing.TB) string {
	t.Helper()
	python := Setting(t, "DORMOUSE_TEST_PACKAGE_PYTHON", "Python with the dependencies of the package in python/")
	// As in noteSources, a look at each file keeps the go command from caching a pass past a change to it.
	require.NoError(t, filepath.WalkDir(filepath.Join(Root(t), "python"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".py") {
			_, err = os.Stat(path)
		}
		return err
	}))
	return python
}
