package job_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestClipCutsBetweenCharactersAndCountsWhatItCut(t *testing.T) {
	note := regexp.MustCompile(`\n\[truncated (\d+) bytes\]\n`)
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("aé眠🐭"))).Draw(t, "text")
		limit := rapid.IntRange(0, 40).Draw(t, "limit")

		clipped := job.Clip(text, limit)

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
