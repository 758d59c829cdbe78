package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
