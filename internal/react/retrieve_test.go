package react

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/tools/knowledge"
)

func TestACutAnswerSaysHowToReadTheRest(t *testing.T) {
	file := filepath.Join(t.TempDir(), "faq.jsonl")
	answer := strings.Repeat("It helps. ", 60) + "Never with alcohol."
	require.NoError(t, os.WriteFile(file, []byte(`{"question": "Is it safe?", "answer": "`+answer+`"}`), 0o600))
	library := knowledge.New(t.TempDir())
	defer library.Close()
	_, err := library.Add(t.Context(), "faq", file)
	require.NoError(t, err)
	observe := func(action string) string {
		call, ok := syntax.ParseAction(action)
		require.True(t, ok)
		return NewToolbox(library, "faq").Run(t.Context(), call)
	}

	assert.Contains(t, observe(`Action: retrieve_from_kb("safe")`), "[truncated: 119 more characters; search again with whole=True")
	assert.Contains(t, observe(`Action: retrieve_from_kb("safe", whole=True)`), answer)
}
