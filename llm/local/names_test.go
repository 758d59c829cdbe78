package local

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestNamesOnlyWhatIsListed(t *testing.T) {
	t.Parallel()
	tuned := Model{Path: "/models/small", Adapter: "/models/lora"}
	p := New(Config{Dir: t.TempDir(), Models: map[string]Model{"tuned": tuned, "plain": {Path: "/models/plain"}, "x": {Path: "owner/big"}, "y": {Path: "owner/big", LoadIn4Bit: true}}})
	for name, want := range map[string]Model{"tuned": tuned, "/models/plain": {Path: "/models/plain"}} {
		model, err := p.Lookup(name)
		require.NoError(t, err)
		assert.Equal(t, want, model)
	}
	require.ErrorContains(t, p.Admit("/models/small"), "name it as local/tuned", "a path never brings an adapter unasked")
	require.ErrorContains(t, p.Admit("owner/big"), "name one of x, y")

	granted, err := p.Grant(Model{Path: "/models/other"})
	require.NoError(t, err)
	for _, name := range []string{"", modelFolder(t), "owner/small", "/models/other", ".key", "../grants/" + granted, "other-aaaaaaaaaaaaaaaa"} {
		require.ErrorContains(t, p.Admit(name), "the worker lists no local model", name)
		_, err := p.Generate(t.Context(), prompt(name, "hi"), nil)
		require.ErrorContains(t, err, "the worker lists no local model", name)
	}
}

func TestGrantIsReadableStableAndOnlyForItsFolder(t *testing.T) {
	t.Parallel()
	dir, model := t.TempDir(), Model{Path: "Qwen/Qwen3-0.6B", Adapter: "/runs/my lora"}
	grant := func(dir string, model Model) string {
		name, err := New(Config{Dir: dir}).Grant(model)
		require.NoError(t, err)
		return name
	}
	name := grant(dir, model)
	assert.Regexp(t, `^Qwen3-0.6B\+my-lora-\w{16}$`, name)
	assert.Equal(t, name, grant(dir, model))
	assert.NotEqual(t, name, grant(t.TempDir(), model))
	found, err := New(Config{Dir: dir}).Lookup(name)
	require.NoError(t, err)
	assert.Equal(t, model, found)

	model.TrustRemoteCode = true
	assert.NotEqual(t, name, grant(dir, model))
}
