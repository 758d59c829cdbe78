package phrase

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestAShellReadsBackWhatWasQuoted(t *testing.T) {
	bash := testenv.Program(t, "bash")
	for _, word := range []string{"alice", "", "two words", "it's", "$HOME", "*", "~", `a\b`, "鼠", "tab\t7'\\\n\x1b\u202e\xff"} {
		out, err := exec.CommandContext(t.Context(), bash, "-c", "printf '[%s]' "+Quote(word)).Output()
		require.NoError(t, err)
		assert.Equal(t, "["+word+"]", string(out))
	}
}

func TestListCountsWhatItLeavesOut(t *testing.T) {
	assert.Equal(t, "a, b", List([]string{"a", "b"}, 2))
	assert.Equal(t, "a, b and 1 more", List([]string{"a", "b", "c"}, 2))
}
