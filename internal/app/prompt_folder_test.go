package app

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

func TestARunsEncodingBeatsTheWorkersInThePromptFolder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.txt"), []byte("caf\xe9"), 0o600))
	for own, want := range map[textfile.Encoding]string{"": "café", "windows-1251": "cafй"} {
		got, err := promptFolder(dir, "windows-1252").Prompt(textfile.WithEncoding(t.Context(), own), "a")
		require.NoError(t, err)
		assert.Equal(t, want, got.Text)
	}
}
