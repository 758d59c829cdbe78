package disk_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestBallastComesBackUnlessTheDiskWouldBeFull(t *testing.T) {
	t.Parallel()
	dir := testenv.SmallDisk(t, "size=16m")
	ballast, session := disk.Ballast(filepath.Join(dir, "ballast")), filepath.Join(dir, "session")
	require.NoError(t, ballast.Keep())
	require.NoError(t, os.WriteFile(session, make([]byte, 2<<20), 0o600))
	testenv.FillDisk(t, dir)

	require.NoError(t, ballast.Lend(func() error {
		assert.EqualValues(t, 1<<20, disk.Of(dir).Free)
		return os.Remove(session)
	}))
	assert.True(t, disk.Of(dir).Low())
	assert.FileExists(t, string(ballast))

	testenv.FillDisk(t, dir)
	require.NoError(t, ballast.Lend(func() error { return nil }))
	assert.EqualValues(t, 1<<20, disk.Of(dir).Free)
}
