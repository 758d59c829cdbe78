package agent

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/seeded"
)

func TestElapsed(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"0ms": 400 * time.Microsecond, "999ms": time.Second - 1, "1.00s": time.Second, "1.23s": 1234 * time.Millisecond,
		"9.99s": 10*time.Second - 1, "12.3s": 12345 * time.Millisecond, "59.9s": time.Minute - 1,
		"1m05s": 65 * time.Second, "120m00s": 2 * time.Hour,
	} {
		assert.Equal(t, want, elapsed(d))
	}
}

func TestClipCutsBetweenCharactersAndCountsWhatItCut(t *testing.T) {
	note := regexp.MustCompile(`\n\[truncated (\d+) bytes\]\n`)
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("aé眠🐭"))).Draw(t, "text")
		limit := rapid.IntRange(0, 40).Draw(t, "limit")

		clipped := clip(text, limit)

		if len(text) <= limit {
			require.Equal(t, text, clipped)
			return
		}
		ends := note.Split(clipped, -1)
		require.Len(t, ends, 2)
		kept := len(ends[0]) + len(ends[1])
		assert.True(t, utf8.ValidString(clipped) && strings.HasPrefix(text, ends[0]) && strings.HasSuffix(text, ends[1]))
		assert.LessOrEqual(t, kept, limit)
		assert.Equal(t, fmt.Sprint(len(text)-kept), note.FindStringSubmatch(clipped)[1])
	})
}
