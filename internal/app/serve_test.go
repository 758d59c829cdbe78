package app_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/apptest"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/engine/loopback"
)

var errBroken = errors.New("the server does not start")

var brokenEngine = app.Embedded{Start: func(context.Context, loopback.Users, string) (app.Engine, error) { return nil, errBroken }}

func TestServeRefusesBadOptionsBeforeItMakesAnything(t *testing.T) {
	for want, options := range map[string]app.ServeOptions{
		"^--listen needs a token":                       {Listen: "0"},
		`^--listen: got "web", .* such as 8080`:         {Listen: "web"},
		`^--metrics-listen: got "h:x", .* such as 9090`: {MetricsListen: "h:x"},
		"no such file": {Listen: "0", TokenFile: "missing"},
	} {
		a, _ := apptest.New(t)
		refused(t, a.Serve(t.Context(), brokenEngine, options), want)
		assert.NoDirExists(t, a.Settings.DataDir)
	}
}

func TestServeThatFailsGivesTheFolderBackAndLeavesNoTokenToInherit(t *testing.T) {
	a, _ := apptest.New(t)
	t.Setenv(app.TokenVariable, strings.Repeat("0123456789abcdef", 4))
	require.ErrorIs(t, a.Serve(t.Context(), brokenEngine, app.ServeOptions{Listen: "0"}), errBroken)
	assert.Empty(t, os.Getenv(app.TokenVariable))

	claim, err := a.Folder().Claim(daemon.State{})
	require.NoError(t, err)
	assert.NoError(t, claim.Release())
}

func TestSampleConfigIsPrivateAndReplacesAFileOnlyIfAsked(t *testing.T) {
	a, _ := apptest.New(t, "--model", "ollama/qwen3")
	apptest.Save(t, "config.yaml", "mine")
	require.NoError(t, os.Chmod("config.yaml", 0o644))
	_, err := a.WriteSampleConfig("config.yaml", false)
	refused(t, err, "exists: edit it")

	file, err := a.WriteSampleConfig("config.yaml", true)
	require.NoError(t, err)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	a, _ = apptest.New(t, "--config", file)
	assert.Equal(t, "ollama/qwen3", a.Settings.Model)
}
