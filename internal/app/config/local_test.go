package config_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm/local"
)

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
