package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Env is a process's whole environment, as KEY=value. A later entry beats an earlier one.
type Env []string

// NewEnv returns the environment of a user who has never run dormouse: an empty home, a data folder
// that does not exist yet, free ports, and none of the developer's own settings or keys. An engine
// that a command leaves in the background is stopped when the test ends.
func NewEnv(t testing.TB) Env {
	t.Helper()
	binary := Binary(t)
	env, err := newEnv()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, env.discard(binary)) })
	return env
}

func newEnv() (Env, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	uiPort, err := freePort()
	if err != nil {
		return nil, err
	}
	// Not t.TempDir: it holds the test's name, and the path of a Unix socket must be short.
	home, err := os.MkdirTemp("", "dm")
	if err != nil {
		return nil, err
	}
	env := Env{
		"HOME=" + home,
		"XDG_CONFIG_HOME=" + filepath.Join(home, "config"),
		"DORMOUSE_DATA_DIR=" + filepath.Join(home, "data"),
		fmt.Sprint("DORMOUSE_PORT=", port),
		fmt.Sprint("DORMOUSE_UI_PORT=", uiPort),
	}
	for _, key := range []string{"PATH", "TMPDIR", "LANG"} {
		if value, ok := os.LookupEnv(key); ok {
			env = append(env, key+"="+value)
		}
	}
	if dir, err := pickler(); err == nil {
		env = append(env, "PYTHONPATH="+dir)
	}
	return env, nil
}

// discard stops the data folder's engine, if it has one, and removes the home.
func (e Env) discard(binary string) error {
	var stopErr error
	if _, err := os.Stat(e.DataDir()); err == nil {
		stop, err := spawn(binary, Env{"HOME=" + e.Home(), "DORMOUSE_DATA_DIR=" + e.DataDir()}, "stop")
		stopErr = err
		if err == nil {
			stopErr = stop.succeed()
		}
	}
	return errors.Join(stopErr, os.RemoveAll(e.Home()))
}

// With returns a copy with more variables, each KEY=value.
func (e Env) With(vars ...string) Env { return slices.Concat(e, vars) }

// Get returns a variable's value, or "".
func (e Env) Get(key string) string {
	for _, entry := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(entry, key+"="); ok {
			return value
		}
	}
	return ""
}

// Home is a scratch folder, and the working folder of commands.
func (e Env) Home() string { return e.Get("HOME") }

// DataDir is the data folder.
func (e Env) DataDir() string { return e.Get("DORMOUSE_DATA_DIR") }

// Address is where the data folder's engine listens when it runs.
func (e Env) Address() string { return "127.0.0.1:" + e.Get("DORMOUSE_PORT") }

// UIURL is where the data folder's engine serves its Web UI when it runs.
func (e Env) UIURL() string { return "http://127.0.0.1:" + e.Get("DORMOUSE_UI_PORT") }

// WriteConfig writes the default config file.
func (e Env) WriteConfig(t testing.TB, yaml string) {
	t.Helper()
	require.NoError(t, e.writeConfig(yaml))
}

func (e Env) writeConfig(yaml string) error {
	dir := filepath.Join(e.Get("XDG_CONFIG_HOME"), "dormouse")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(yaml), 0o600)
}
