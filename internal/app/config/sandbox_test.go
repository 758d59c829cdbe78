package config_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/kernel"
)

func TestSandboxSettingsReachABackgroundEngine(t *testing.T) {
	newHome(t)
	first := given{
		args: []string{"--network=WEB", "--max-memory=1.5GB", "--max-kernels=3"},
		env:  map[string]string{"DORMOUSE_ALLOW_WRITE": "/out:/more"},
		file: "sandbox: on\nallow_read: [/tables, notes]\nmax_file_size: 64MiB\nmax_disk: 2GiB",
	}.settings(t)
	sandbox := first.Sandbox()
	assert.Equal(t, kernel.NetworkWeb, sandbox.Network)
	assert.ElementsMatch(t, []string{"/tables", filepath.Join(filepath.Dir(first.Config), "notes")}, sandbox.AllowRead)
	assert.Equal(t, []string{"/more", "/out"}, sandbox.AllowWrite)
	assert.Equal(t, [3]int64{1_500_000_000, 64 << 20, 2 << 30}, [3]int64{sandbox.MaxMemory, sandbox.MaxFileSize, sandbox.MaxDisk})
	assert.Subset(t, sandbox.Hide, []string{first.Config, first.Store.File(), first.Store.File() + "-wal"})

	assert.Equal(t, first.WorkerValues(), given{args: first.Args()}.settings(t).WorkerValues())
}

func TestSandboxOffSetsAsideTheFilesLimits(t *testing.T) {
	newHome(t)
	first := given{args: []string{"--sandbox=off"}, file: "network: web"}.settings(t)
	assert.True(t, given{args: first.Args()}.settings(t).Sandbox().Off)
}

func TestBadSandboxSettingsAreRefused(t *testing.T) {
	newHome(t)
	for want, g := range map[string]given{
		"use none or web or all":       {file: "network: lan"},
		"use on or off":                {file: "sandbox: false"},
		"such as 512MiB":               {file: "max_memory: 512"},
		"not a number above zero":      {file: "max_kernels: 0"},
		"--network needs the sandbox,": {args: []string{"--network=none"}, file: "sandbox: off"},
	} {
		_, _, err := g.load(t)
		assert.ErrorContains(t, err, want)
	}
}
