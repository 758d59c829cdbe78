package config_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/providers"
)

func TestSectionsForChains(t *testing.T) {
	home := newHome(t)
	s := given{file: `
providers:
  openai: {rpm: 500, tpm: 200_000, maxConcurrent: 8}
  ollama:
prompts: {folder: prompts, mlflow: "http://localhost:5000"}
result_modules: [app.results, other]
results_dir: ~/results
scheduler: {max_running: 2, per_strategy: {ollama: 1}}
`}.settings(t)
	assert.Equal(t, map[string]providers.Entry{
		"openai": {Type: providers.OpenAI, RPM: 500, TPM: 200_000, MaxConcurrent: 8},
		"ollama": {Type: providers.Ollama},
	}, s.Providers)
	assert.Equal(t, config.Prompts{Folder: filepath.Join(home, "config/dormouse/prompts"), MLflow: "http://localhost:5000"}, s.Prompts)
	assert.Equal(t, []string{"app.results", "other"}, s.ResultModules)
	assert.Equal(t, filepath.Join(home, "results"), s.ResultsDir)
	assert.Equal(t, api.SchedulerInput{MaxRunning: 2, PerStrategy: map[string]int{"ollama": 1}}, s.Scheduler)
}

func TestServersCommandIsReadHoweverItIsWritten(t *testing.T) {
	home := newHome(t)
	dir := filepath.Join(home, "config/dormouse")
	require.NoError(t, os.WriteFile(filepath.Join(home, "my server"), nil, 0o600))
	for entry, want := range map[string][]string{
		"command: npx  -y files":              {"npx", "-y", "files"},
		"command: [npx, my files, 8]":         {"npx", "my files", "8"},
		"command: npx -y, args: [files]":      {"npx", "-y", "files"},
		"command: npx, args: files":           {"npx", "files"},
		"command: venv/bin/python server.py":  {filepath.Join(dir, "venv/bin/python"), "server.py"},
		"command: ~/my server, args: [quiet]": {filepath.Join(home, "my server"), "quiet"},
	} {
		server := given{file: "mcp: {s: {" + entry + "}}"}.settings(t).MCP["s"]
		assert.Equal(t, want, append([]string{server.Command}, server.Args...), entry)
		assert.Equal(t, dir, server.Dir, entry)
	}
}

func TestServersKeysComeFromTheEnvironment(t *testing.T) {
	newHome(t)
	server := given{env: map[string]string{"KEY": "a${KEY}$1", "UNSET": ""}, file: `
mcp:
  s:
    url: https://example.com/mcp
    timeout: 30
    headers: {Authorization: "Bearer ${KEY}", X-Price: "$5 $KEY${UNSET}"}
`}.settings(t).MCP["s"]
	assert.Equal(t, map[string]string{"Authorization": "Bearer a${KEY}$1", "X-Price": "$5 $KEY"}, server.Headers.Expand())
	assert.Equal(t, []string{"KEY", "UNSET"}, server.Variables())
	assert.Equal(t, 30*time.Second, server.Timeout)
}
