package testenv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Binary returns the path of the dormouse binary, built from the working tree.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := Build()
	require.NoError(t, err)
	require.NoError(t, noteSources())
	return path
}

// Build is [Binary] for code that has no test at hand. All test packages share one binary, in the
// module's .cache folder, and it is linked again only when its sources change.
func Build() (string, error) { return build() }

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	require.NoError(t, err)
	return root
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	file, err := goCommand("", "env", "GOMOD")
	return filepath.Dir(file), err
})

var build = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, ".cache", "dormouse")
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	// A version stamp would make each commit cost a link, and symbols would double that cost.
	_, err = goCommand(root, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/dormouse")
	return path, err
})

// noteSources looks at each of the binary's source files. The go command caches a test's result by
// the files that the test looked at, so without this a stale pass would outlive a change to them.
var noteSources = sync.OnceValue(func() error {
	const format = `{{if and .Module .Module.Main}}{{$dir := .Dir}}` +
		`{{range .GoFiles}}{{$dir}}/{{.}}{{"\n"}}{{end}}` +
		`{{range .EmbedFiles}}{{$dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	files, err := goCommand(root, "list", "-buildvcs=false", "-deps", "-f", format, "./cmd/dormouse")
	if err != nil {
		return err
	}
	for _, file := range append(strings.Split(files, "\n"), filepath.Join(root, "go.mod")) {
		_, _ = os.Stat(file) // Only the look matters.
	}
	return nil
})

func goCommand(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
