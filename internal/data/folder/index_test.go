package folder

import (
	"crypto/sha1"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestAnIndexGivesItsPathsAndADamagedOneNoPanic(t *testing.T) {
	git, dir := testenv.Program(t, "git"), t.TempDir()
	require.NoError(t, exec.Command(git, "init", "-q", "--object-format=sha1", dir).Run())
	name := rapid.Custom(func(rt *rapid.T) string {
		return strings.Repeat("d/", rapid.SampledFrom([]int{0, 1, 70, 2100}).Draw(rt, "depth")) + rapid.StringMatching("[aé \n]{1,9}").Draw(rt, "name")
	})
	seeded.Check(t, func(rt *rapid.T) {
		names := slices.Compact(slices.Sorted(slices.Values(rapid.SliceOfN(name, 1, 6).Draw(rt, "names"))))
		const entry = "100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t"
		cmd := exec.Command(git, "-C", dir, "update-index", "--index-version", rapid.SampledFrom([]string{"2", "4"}).Draw(rt, "version"), "-z", "--index-info")
		cmd.Stdin = strings.NewReader(entry + strings.Join(names, "\x00"+entry) + "\x00")
		require.NoError(rt, os.RemoveAll(dir+"/.git/index"))
		require.NoError(rt, cmd.Run())
		index := readRegular(dir + "/.git/index")
		got, ok := indexPaths(index, sha1.Size)
		require.True(rt, ok)
		require.Equal(rt, names, got)

		at := rapid.IntRange(0, len(index)-1).Draw(rt, "at")
		index[at] = rapid.Byte().Draw(rt, "byte")
		require.NotPanics(rt, func() { _, _ = track(map[string]bool{}, index), track(map[string]bool{}, index[:at]) })
	})
}
