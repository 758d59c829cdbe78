package render

import (
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
)

func TestSummaryNamesTheFirstFilesSafely(t *testing.T) {
	var out strings.Builder
	Summary(&out, api.TurnResult{Status: api.StatusCompleted, Steps: 2, Files: []string{"a.csv", "b c", "\x1b[2J\n", "d/e", "f", "g", "h"}})
	assert.Equal(t, `completed · 2 steps · wrote a.csv, 'b c', $'\033[2J\012', d/e, f and 2 more`+"\n", out.String())
}

func TestFilesHandedInAreShownEvenIfThePromptIsNot(t *testing.T) {
	s := newScreen(false, 0)
	s.HidePrompts = true
	shown := s.play(store.UserMessage{Text: "go", Files: []store.File{{Path: "a\a.csv"}, {Path: "notes", Mode: fs.ModeDir}, {Path: "notes/1"}}})
	assert.Equal(t, `   files > $'a\007.csv', notes/`+"\n", shown)
}

func TestCleanerEqualsCleanHoweverTheTextIsCut(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"a", "\r", "\n", "\x1b", "\xc2", "\x9b", "\xe9", "\xbc", "\xa0", "é"})).Draw(t, "pieces")
		var out strings.Builder
		w := NewCleaner(&out)
		for _, piece := range pieces {
			_, err := io.WriteString(w, piece)
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
		require.Equal(t, Clean(strings.Join(pieces, "")), out.String())
	})
}
