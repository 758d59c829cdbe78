package testenv

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// SmallDisk returns the root of a tmpfs with such options as "size=64m", which lasts as long as the test.
func SmallDisk(t testing.TB, options string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "dm") //nolint:usetesting // The path of a Unix socket must be short.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", options+",mode=700", "tmpfs", dir).CombinedOutput(); err != nil {
		Missing(t, "cannot mount a tmpfs, which takes root on Linux: "+string(out))
	}
	t.Cleanup(func() {
		out, err := exec.Command("umount", "--lazy", dir).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	})
	return dir
}

// FillDisk takes all the space that a [SmallDisk] has left.
func FillDisk(t testing.TB, disk string) (free func()) {
	t.Helper()
	file, err := os.CreateTemp(disk, "filler")
	require.NoError(t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	return func() { require.NoError(t, os.Remove(file.Name())) }
}
