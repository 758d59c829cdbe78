package pinned_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/pinned"
)

func TestInstallFromARelativeFolderOfWheels(t *testing.T) {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	require.NoError(t, archive.AddFS(fstest.MapFS{
		"jam.py":                   {},
		"jam-1.dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: jam\nVersion: 1\n")},
		"jam-1.dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")},
		"jam-1.dist-info/RECORD":   {},
	}))
	require.NoError(t, archive.Close())
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("wheels", 0o700))
	require.NoError(t, os.WriteFile("wheels/jam-1-py3-none-any.whl", wheel.Bytes(), 0o600))
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", "wheels")

	cache := pinned.Other("jam", "1", "jam.py", fmt.Sprintf("%x", sha256.Sum256(wheel.Bytes()))).In(t.TempDir())
	require.NoError(t, cache.Install(t.Context(), "python3"))
	assert.True(t, cache.Installed())
}
