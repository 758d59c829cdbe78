package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/llm/local"
)

func TestTextInTheConfigFileStaysAsTyped(t *testing.T) {
	for _, text := range []string{"00123", "1.10", "no", "True", "0x1F", "1e3", "1_000", "+49", "12:30", "2024-01-01", ".inf", "a?b=1", "123456789012345678901234567890"} {
		newHome(t)
		s := given{file: strings.ReplaceAll(`
namespace: TEXT
http: {shop: {base_url: http://shop.example, headers: {X-Shop: TEXT}}}
mcp: {s: {command: a, args: [TEXT], env: {ENGINE: TEXT}}}
providers: {p: {type: openai, headers: {X-Id: TEXT}}}
agents: {engine: {system: TEXT, options: {stop: [TEXT]}}}`, "TEXT", text)}.settings(t)
		agent := s.Agents["engine"]
		for _, got := range []string{
			s.Namespace, s.HTTP["shop"].Headers["X-Shop"], s.MCP["s"].Args[0], s.MCP["s"].Env["ENGINE"],
			s.Providers["p"].Headers["X-Id"], agent.System, agent.Options.Stop[0],
		} {
			assert.Equal(t, text, got)
		}
	}
}

func TestWhatIsPassedOnKeepsItsTypes(t *testing.T) {
	newHome(t)
	s := given{file: "providers: {p: {type: openai, extra_body: {a: [True, .5, 1_000, '7', 007, 2024-01-01], required: false}}}"}.settings(t)
	body, err := json.Marshal(s.Providers["p"].ExtraBody)
	require.NoError(t, err)
	assert.JSONEq(t, `{"a":[true,0.5,1000,"7","007","2024-01-01"],"required":false}`, string(body))
}

func TestASecondDocumentIsRefused(t *testing.T) {
	newHome(t)
	assert.Equal(t, 9, given{file: "---\nui-port: 9\n---\n# no more\n"}.settings(t).UIPort)
	_, _, err := given{file: "ui-port: 9\n---\nport: 8"}.load(t)
	assert.ErrorContains(t, err, "config.yaml: it holds 2 documents")
}

func TestASystemFileInACodePageNeedsItsName(t *testing.T) {
	path := filepath.Join(newHome(t), "system.txt")
	require.NoError(t, os.WriteFile(path, []byte("Be brief.\nGr\xf6\xdfe"), 0o600))
	file := "agents: {größe: {system_file: " + path + "}}"
	_, _, err := given{file: file}.load(t)
	assert.Regexp(t, "system.txt: line 2 is not UTF-8: .*--encoding", err)
	assert.Equal(t, "Be brief.\nGröße", given{file: file, args: []string{"--encoding=cp1252"}}.settings(t).Agents["größe"].System)
}

func TestErrorNamesTheKeyAsItWasSpeltAndItsLine(t *testing.T) {
	for file, want := range map[string]string{
		"json: true\nUI_Port: x":                                               `^UI_Port in line 2 of \S+config.yaml: "x" is not a port`,
		"agents:\n  a:\n    system: x\n    maxSteps: 0":                        `^agents.a.maxSteps in line 4 of `,
		"agents:\n  a:\n    tools:\n    - crm\n    - {name: a, aproval: none}": `^agents.a.tools\[1\].aproval in line 5 of .* approval, name$`,
		"agents:\n  a:\n    tools: [crm, null]":                                `^agents.a.tools\[1\] in line 3 of .* not a tool`,
		"agents:\n  a: &a {max_steps: 2}\nhttp:\n  h: *a":                      `^http.h.max_steps in line 2 of .* unknown key`,
		`{"agents": {"a": {"system": "\ud83d\ude00", "max_steps": 0}}}`:        `^agents.a.max_steps in \S+config.yaml: "0" is not`,
	} {
		newHome(t)
		_, _, err := given{file: file}.load(t)
		assert.Regexp(t, want, err, file)
	}
}

// The ids of evaluations' runs, which are stored, hash this text.
func TestMCPServersFingerprintKeepsItsForm(t *testing.T) {
	newHome(t)
	s := given{file: "mcp: {s: {command: a, dir: /d, env: {K: v}, timeout: 1, approval: [x]}}"}.settings(t)
	assert.Equal(t, `config.MCPServer{Command:"a", Args:[]string{}, Env:config.Interpolated{"K":"v"}, Dir:"/d", URL:"", `+
		`Headers:config.Interpolated(nil), Timeout:1000000000, approval:config.approval{all:false, some:[]string{"x"}}}`, s.MCP["s"].Fingerprint())
}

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

func TestLocalModelsStartInTheConfigFilesFolder(t *testing.T) {
	home := newHome(t)
	dir := filepath.Join(home, "config/dormouse")
	s := given{file: `
model: local/./models/small
local_models:
  tuned: {path: Qwen/Qwen3-0.6B, adapter_path: lora, load_in_4bit: true, trustRemoteCode: true}
  quick: {path: ~/m.gguf, context_length: 32768}
`}.settings(t)
	assert.Equal(t, "local/"+filepath.Join(dir, "models/small"), s.Model)
	assert.Equal(t, map[string]local.Model{
		"tuned": {Path: "Qwen/Qwen3-0.6B", Adapter: filepath.Join(dir, "lora"), LoadIn4Bit: true, TrustRemoteCode: true},
		"quick": {Path: filepath.Join(home, "m.gguf"), ContextLength: 32768},
	}, s.LocalModels)
}

func TestScriptThatTheConfigFileNamesIsFoundBesideIt(t *testing.T) {
	script := filepath.Join(newHome(t), "config/dormouse/replies.yaml")
	file := given{file: "model: scripted/replies.yaml"}
	assert.Equal(t, "scripted/replies.yaml", file.settings(t).Model)
	require.NoError(t, os.WriteFile(script, nil, 0o600))
	assert.Equal(t, "scripted/"+script, file.settings(t).Model)
}

func TestProviderOfTheUsersOwnMayBeNamedLocal(t *testing.T) {
	newHome(t)
	s := given{file: "{model: local/a/b/c, providers: {local: {type: openai}}}"}.settings(t)
	_, isLocal := s.LocalName(s.Model)
	assert.False(t, isLocal)
	assert.Equal(t, "local/a/b/c", s.Model)
}
