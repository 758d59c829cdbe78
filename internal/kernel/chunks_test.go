package kernel

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func cut(t require.TestingT, data []byte) (pieces [][]byte) {
	r := iotest.HalfReader(io.MultiReader(bytes.NewReader(data), bytes.NewReader([]byte("next"))))
	for chunk, err := range chunks(r, int64(len(data))) {
		require.NoError(t, err)
		pieces = append(pieces, bytes.Clone(chunk))
	}
	rest, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, "next", string(rest), "the next section is left unread")
	return pieces
}

func TestChunksAreWholeBoundedAndSurviveAnEdit(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 12*maxChunk)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)

	seeded.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 24).Draw(t, "quarters")*minChunk + rapid.IntRange(0, 2).Draw(t, "odd")
		data := bytes.Clone(noise[rapid.IntRange(0, 5*maxChunk).Draw(t, "start"):][:size])
		clear(data[:rapid.IntRange(0, size).Draw(t, "zeros")]) // which have no cut of their own
		pieces := cut(t, data)
		require.True(t, bytes.Equal(data, bytes.Join(pieces, nil)))
		for i, piece := range pieces {
			require.LessOrEqual(t, len(piece), maxChunk)
			require.True(t, len(piece) >= minChunk || i == len(pieces)-1)
		}

		at := rapid.IntRange(0, size).Draw(t, "at")
		added := 0
		for _, piece := range cut(t, slices.Concat(data[:at], noise[:rapid.IntRange(1, 999).Draw(t, "inserted")], data[at:])) {
			if !slices.ContainsFunc(pieces, func(old []byte) bool { return bytes.Equal(old, piece) }) {
				added++
			}
		}
		require.LessOrEqual(t, added, 4)
	})
}

func TestSnapshotRefusesAReportBeyondTheLimits(t *testing.T) {
	t.Parallel()
	require.NoError(t, snapshotReport{Sizes: []int64{60, 40}}.check(100))
	for name, report := range map[string]snapshotReport{
		"no index":       {},
		"too large":      {Sizes: []int64{60, 41}},
		"negative":       {Sizes: []int64{-5, 101}},
		"too many names": {Sizes: []int64{1}, Names: make([]string, maxNames+1)},
		"a long name":    {Sizes: []int64{1}, Names: []string{string(make([]byte, maxNameBytes+1))}},
	} {
		assert.ErrorAs(t, report.check(100), new(*SnapshotError), name)
	}
	_, err := snapshotReport{Sizes: []int64{9}}.store(t.Context(), bytes.NewReader([]byte("short")), nil)
	assert.ErrorAs(t, err, new(*SnapshotError), "data that is shorter than its report")
}

func TestSpoolMustBeAPlainFile(t *testing.T) {
	t.Parallel()
	w, err := New(Config{Dir: t.TempDir()})
	require.NoError(t, err)
	k, tmp := w.kernel("k"), w.layout.binding("alice").Tmp
	require.NoError(t, os.MkdirAll(string(k.folder), 0o700))
	require.NoError(t, os.MkdirAll(tmp, 0o700))
	require.NoError(t, k.folder.setWorkspace("alice"))
	outside := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(outside, []byte("secret"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(tmp, "plain"), []byte("data"), 0o600))

	for name, plant := range map[string]func(path string) error{
		"fifo":      func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"folder":    func(path string) error { return os.Mkdir(path, 0o700) },
		"link out":  func(path string) error { return os.Symlink(outside, path) },
		"link in":   func(path string) error { return os.Symlink("plain", path) },
		"hard link": func(path string) error { return os.Link(outside, path) },
	} {
		require.NoError(t, plant(filepath.Join(tmp, name)))
		_, err := k.takeSpool(name)
		assert.Error(t, err, name)
	}
	file, err := k.takeSpool("plain")
	require.NoError(t, err)
	assert.NoError(t, file.Close())
	assert.NoFileExists(t, filepath.Join(tmp, "plain"))
}
