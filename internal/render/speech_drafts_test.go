package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func writes(id, text string) starter.Draft {
	return starter.Draft{ID: id, Status: starter.DraftWriting, Text: text}
}

// since returns what a screen is sent by some news of drafts.
func (s *screen) since(news ...starter.Draft) string {
	s.Reset()
	for _, draft := range news {
		s.Draft(draft)
	}
	return s.String()
}

func TestATerminalKeepsNoTraceOfADraft(t *testing.T) {
	s := newScreen(false, 24)
	s.footer.size = func() (int, int) { return 24, 5 }

	assert.Equal(t, "\x1bD\x1b[1A\x1b7\r\n   draft ┆ Hi ␛[2J\x1b8", s.since(writes("a", "Hi \x1b[2J")))
	tall := s.since(writes("a", strings.Repeat(" and so on", 5)+" END"))
	assert.Equal(t, "\x1b[J\x1bD\x1bD\x1bD\x1b[3A\x1b7\r\n   draft ┆ …\r\n         ┆ and so on\r\n         ┆ END\x1b8", tall)
	assert.Equal(t, "\x1b[J", s.since(starter.Draft{ID: "a", Status: starter.DraftSent}))
	assert.Equal(t, "\x1b[J    says ┃ Hi\n", s.play(store.Speech{Text: "Hi", Status: store.SpeechConfirmed}))

	s.since(writes("b", "Bye"))
	s.Reset()
	assert.NoError(t, s.Close())
	assert.Equal(t, "\x1b[J", s.String())
}

func TestAPipeGetsDraftsAsLinesAndHearsOfOneThatIsWithdrawn(t *testing.T) {
	assert.Equal(t, "   draft ┆ Hello\n   draft ┆ Bye␛\n warning ! a draft was withdrawn: it was not said\n", newScreen(false, 0).since(
		writes("a", "Hel"), writes("a", "lo"), writes("b", "Bye\x1b"),
		starter.Draft{ID: "a", Status: starter.DraftSent}, starter.Draft{ID: "b", Status: starter.DraftWithdrawn},
	))
}
