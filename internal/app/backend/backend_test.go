package backend

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const withPassword Location = "mongodb://me:s3cret@db/agents?tls=true"

func TestURLPrintsWithoutItsSecretsAndIsNoFile(t *testing.T) {
	assert.Equal(t, "mongodb://db/agents", fmt.Sprint(withPassword))
	assert.Empty(t, withPassword.Files())
	assert.False(t, withPassword.Absent())
	assert.NoError(t, withPassword.CheckNotMoved())
}

func TestMovedStoreSaysWhereToAndHowToGoBack(t *testing.T) {
	file := Location(filepath.Join(t.TempDir(), "store.db"))
	require.True(t, file.Absent())
	s, err := file.Open(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Close())
	require.False(t, file.Absent())
	require.NoError(t, file.CheckNotMoved())

	require.NoError(t, file.MarkMoved(withPassword))
	mark := file.File() + ".moved"
	assert.ErrorContains(t, file.CheckNotMoved(), "migrated to mongodb://db/agents, ")
	assert.ErrorContains(t, file.CheckNotMoved(), "delete "+mark)
	text, err := os.ReadFile(mark)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "s3cret")

	require.NoError(t, os.Remove(mark))
	assert.NoError(t, file.CheckNotMoved())
}
