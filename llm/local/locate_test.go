package local

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestModelIsRefusedBeforeAnythingIsInstalled(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	base, gguf := modelFolder(t), ggufFile(t, "model", "llama")
	adapter := adapterFolder(t, base, 1, 64)
	withConfig := func(config string) string { return folder(t, map[string]string{"config.json": config}) }
	for says, model := range map[string]Model{
		"needs a path":                   {},
		"needs a CUDA GPU":               {Path: base, LoadIn4Bit: true},
		"/no/model does not exist":       {Path: "/no/model"},
		"/no/adapter does not exist":     {Path: base, Adapter: "/no/adapter", BaseOnly: true},
		"has no config.json":             {Path: t.TempDir()},
		"has no weights":                 {Path: withConfig(`{"model_type": "llama"}`)},
		"unexpected end of JSON":         {Path: withConfig(`{`)},
		"give --trust-remote-code":       {Path: withConfig(`{"model_type": "novel", "auto_map": {"AutoConfig": "a.B"}}`)},
		"no causal language model":       {Path: withConfig(`{"model_type": "t5"}`)},
		"has no adapter_config.json":     {Path: base, Adapter: modelFolder(t)},
		"its width is 128, not 64":       {Path: base, Adapter: adapterFolder(t, "big/one", 0, 128)},
		"it has 3 layers, not 2":         {Path: base, Adapter: adapterFolder(t, "deep/one", 2, 64)},
		"is not on this machine":         {Adapter: adapterFolder(t, "/gone/base", 0, 64)},
		"is an adapter, and so is":       {Path: adapter, Adapter: adapterFolder(t, base, 0, 64)},
		"changes the prompt":             {Path: base, Adapter: folder(t, map[string]string{"adapter_config.json": `{"num_virtual_tokens": 8}`})},
		"only a GGUF model takes one":    {Path: base, Adapter: ggufFile(t, "adapter", "llama")},
		"cannot take a PEFT folder":      {Path: gguf, Adapter: adapter},
		"is not a GGUF LoRA":             {Path: gguf, Adapter: gguf},
		"is for a qwen3 model":           {Path: gguf, Adapter: ggufFile(t, "adapter", "qwen3")},
		"is an adapter: give it with":    {Path: ggufFile(t, "adapter", "llama")},
		"a GGUF file has no code":        {Path: gguf, TrustRemoteCode: true},
		"is not a GGUF file (it does":    {Path: filepath.Join(base, "config.json")},
		"is not a GGUF file (its header": {Path: filepath.Join(folder(t, map[string]string{"m.gguf": "GGUF" + strings.Repeat("\xff", 40)}), "m.gguf")},
	} {
		dir := filepath.Join(t.TempDir(), "local")
		err := New(Config{Dir: dir}).Prepare(t.Context(), model)
		require.ErrorAs(t, err, new(*ModelError), says)
		require.ErrorContains(t, err, says)
		assert.NoDirExists(t, dir)
	}
}

func TestLocateFindsWhatWasMeant(t *testing.T) {
	t.Parallel()
	base, gguf, lora := modelFolder(t), ggufFile(t, "model", "llama"), ggufFile(t, "adapter", "llama")
	onHub, beside := adapterFolder(t, "owner/base", 1, 64), adapterFolder(t, filepath.Base(base), 1, 64)
	hub := func(id hubID, _ part) (string, error) {
		return map[string]string{"owner/base": base, "owner/adapter": onHub}[id.repo], nil
	}
	for name, tt := range map[string]struct {
		given, want Model
		doubted     bool
	}{
		"an adapter alone":           {given: Model{Adapter: onHub}, want: Model{Path: base, Adapter: onHub}},
		"an adapter as the model":    {given: Model{Path: "owner/adapter@v2"}, want: Model{Path: base, Adapter: onHub}},
		"a base beside its adapter":  {given: Model{Path: beside}, want: Model{Path: base, Adapter: beside}},
		"a base of another name":     {given: Model{Path: base, Adapter: onHub}, want: Model{Path: base, Adapter: onHub}, doubted: true},
		"a GGUF file, and its reach": {given: Model{Path: gguf, Adapter: lora}, want: Model{Path: gguf, Adapter: lora, ContextLength: 2048}},
	} {
		found, err := locate(tt.given, true, hub)
		require.NoError(t, err, name)
		assert.Equal(t, tt.want, found.Model, name)
		assert.Equal(t, tt.doubted, found.warning != "", name)
	}
}

func TestModelOnTheHubIsJudgedBeforeItsWeightsAreFetched(t *testing.T) {
	t.Parallel()
	_, err := locate(Model{Path: "owner/novel"}, true, func(_ hubID, what part) (string, error) {
		assert.Equal(t, configs, what)
		return folder(t, map[string]string{"config.json": `{"model_type": "novel", "auto_map": {"AutoConfig": "a.B"}}`}), nil
	})
	assert.ErrorContains(t, err, "--trust-remote-code")
}

func TestAnchorTellsAPathFromAnID(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "out", "tuned"), 0o700))
	for path, want := range map[string]string{
		"": "", "/a/b/": "/a/b", "out/tuned": dir + "/out/tuned", "./Qwen/Qwen3": dir + "/Qwen/Qwen3", "models/m.gguf": dir + "/models/m.gguf",
		"Qwen/Qwen3-0.6B": "Qwen/Qwen3-0.6B", "Qwen/Qwen3-GGUF@main:q8/m.gguf": "Qwen/Qwen3-GGUF@main:q8/m.gguf",
	} {
		assert.Equal(t, want, Anchor(dir, path))
	}
}
