package kernel

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestCutOutputAccountsForEveryByte(t *testing.T) {
	t.Parallel()
	marker := regexp.MustCompile(`\n\[truncated (\d+) bytes\]\n`)
	piece := rapid.SampledFrom([]string{"x", "\n", "é", "€", "🐭", "\x00", "\xff", "\x80", "\xf0\x9f"})

	seeded.Check(t, func(t *rapid.T) {
		var stream []byte
		for range rapid.IntRange(0, 6).Draw(t, "runs") {
			run := strings.Join(rapid.SliceOfN(piece, 1, 4).Draw(t, "pieces"), "")
			size := rapid.SampledFrom([]int{4, maxOutput / 3, maxOutput / 2, maxOutput}).Draw(t, "size")
			stream = append(stream, bytes.Repeat([]byte(run), size/len(run))...)
		}
		kept := stream
		if side := maxOutput/2 + utf8.UTFMax; len(stream) > 2*side { // as python/output.py does
			kept = slices.Concat(stream[:side], stream[len(stream)-side:])
		}

		text := excerpt{Kept: kept, Size: int64(len(stream))}.String()

		require.True(t, utf8.ValidString(text))
		require.NotContains(t, text, "\x00")
		whole := strings.ReplaceAll(string([]rune(string(stream))), "\x00", "\uFFFD")
		if len(whole) <= maxOutput {
			require.Equal(t, whole, text)
			return
		}
		parts := marker.Split(text, -1)
		require.Len(t, parts, 2)
		head, tail := parts[0], parts[1]
		require.True(t, strings.HasPrefix(whole, head))
		require.True(t, strings.HasSuffix(whole, tail))
		for _, part := range parts {
			require.LessOrEqual(t, len(part), maxOutput/2)
			require.Greater(t, len(part), maxOutput/2-utf8.UTFMax)
		}

		// No piece is U+FFFD, so each one in the text stands for one byte of the stream.
		shown := len(strings.ReplaceAll(head+tail, "\uFFFD", "?"))
		require.Equal(t, strconv.Itoa(len(stream)-shown), marker.FindStringSubmatch(text)[1])
	})
}
