package e2e_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// saveGGUF writes a header that says what kind of file it is, and then the weights.
func saveGGUF(t *testing.T, path, kind, weights string) string {
	t.Helper()
	const key, textType = "general.type", 8
	data := []byte("GGUF")
	for _, field := range []any{
		uint32(3), uint64(0), uint64(1), uint64(len(key)), []byte(key), uint32(textType), uint64(len(kind)), []byte(kind), []byte(" " + weights),
	} {
		var err error
		data, err = binary.Append(data, binary.LittleEndian, field)
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAdapterIsComparedWithItsBaseAndAgainOnceRetrained(t *testing.T) {
	t.Parallel()
	standIn, err := filepath.Abs("testdata/llama")
	require.NoError(t, err)
	u, dir := user{t: t, env: testenv.NewEnv(t).With("PATH=" + standIn + ":" + os.Getenv("PATH"))}, t.TempDir()
	adapter, page := saveGGUF(t, filepath.Join(dir, "lora.gguf"), "adapter", "2"), filepath.Join(dir, "page.html")
	command := append(examOf(t, dir, "one=1", "<two>=2", "deux=2", "three=3"), "--compare-base", "--report", page,
		"--model-path", saveGGUF(t, filepath.Join(dir, "base.gguf"), "model", ""), "--adapter-path", adapter)

	first := u.expect(0, command...)
	assert.Regexp(t, `exact_match +25.0% \[4.6, 69.9\] +50.0% \[15.0, 85.0\] +\+25.0 \[.*\] +2 +1 +1.000\n`, first.Stdout)
	assert.Contains(t, first.Stderr, page)
	assert.Contains(t, textOf(t, page), "&lt;two&gt;")
	assert.NotContains(t, textOf(t, page), "three", "both miss it in the same way")
	assert.Equal(t, []any{"1", "1", "1", "1", "2", "2", "2", "2"}, column(t, textOf(t, filepath.Join(dir, "out.jsonl")), "final_answer"))

	saveGGUF(t, adapter, "adapter", "3")
	second := u.expect(0, append(command, "--json")...)
	assert.Contains(t, second.Stderr, "4 finished records kept", "the base is as it was")
	comparison := parse[object](t, second.Stdout)
	assert.Subset(t, comparison["adapter"], object{"exact_match": 0.25})
	assert.Subset(t, comparison["difference"].(object)["exact_match"], object{"change": 0.0, "gained": 1.0, "lost": 1.0, "p_value": 1.0})
	assert.Equal(t, page, comparison["report"])
}
