// Package apptest gives a unit test an [app.App] as a command would have it. It starts no engine.
package apptest

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
)

// New returns the App of a command line with these settings, and the notes that it gives. The test moves to
// an empty working folder, and gets an empty data folder and config file and none of the developer's variables.
func New(t *testing.T, args ...string) (a *app.App, notes *[]string) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); !slices.Contains([]string{"PATH", "TMPDIR", "HOME"}, name) {
			t.Setenv(name, "")
		}
	}
	t.Chdir(t.TempDir())
	home := t.TempDir()
	configFile := filepath.Join(home, "config.yaml")
	require.NoError(t, os.WriteFile(configFile, nil, 0o600))

	var settings config.Settings
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	settings.Bind(flags)
	require.NoError(t, flags.Parse(append([]string{"--config", configFile, "--data-dir", filepath.Join(home, "data")}, args...)))
	require.NoError(t, settings.Load(flags))
	notes = new([]string)
	notify := func(text string) { *notes = append(*notes, text) }
	return &app.App{Settings: &settings, Version: "test", Logger: slog.New(slog.DiscardHandler), Notify: notify}, notes
}

// Save writes a file, and returns its path.
func Save(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
