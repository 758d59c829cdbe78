package dataset_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/react/dataset"
)

func read(t *testing.T, limit int, lines ...string) *dataset.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gold.json")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	file, err := dataset.Read(path, limit, "")
	require.NoError(t, err)
	return file
}

func TestEveryLayoutGivesTheSameRecord(t *testing.T) {
	const (
		first  = `Thought: a\nAction: calculator(\"1+1\")`
		second = `Thought: b\nAction: calculator(\"2*2\")`
		last   = `Thought: c\nFinal Answer: 4`
	)
	want := dataset.Record{
		ID: json.RawMessage("1"), SystemPrompt: "Be brief.", Query: "Q?", Answer: "4",
		Actions: []string{`Action: calculator("1+1")`, `Action: calculator("2*2")`},
	}
	for name, text := range map[string]string{
		"turns": `{"id": 1, "system_prompt": "Be brief.", "conversations": [{"from": "human", "value": "Q?"}, {"from": "gpt", "value": "` + first +
			`"}, {"from": "tool", "value": 2}, {"from": "assistant", "value": "` + second + `"}, {"from": "observation", "value": "Final Answer: 9"}, {"from": "gpt", "value": "` + last + `"}]}`,
		"one entry, in a list": `[{"tool_type": "unknown", "conversations": [{"from": "System", "value": "Be brief."}, {"from": "HUMAN:", "value": "Q?"}, {"from": "Ａssistant", "value": "` +
			first + `\nObservation: 2\n` + second + `\nObservation: 4\n` + last + `"}]}]`,
		"chat messages": `{"id": null, "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Q?"}]}, {"role": "assistant", "content": "` +
			first + `"}, {"role": "user", "content": "2"}, {"role": "assistant", "content": "` + second + `"}, {"role": "user", "content": "4"}, {"role": "assistant", "content": "` + last + `"}]}`,
	} {
		file := read(t, 0, text)
		require.NoError(t, file.Check(), name)
		assert.Equal(t, []dataset.Record{want}, file.Records, name)
	}
}

func asks(id string) string {
	return `{"id": ` + id + `, "conversations": [{"from": "human", "value": "Q?"}]}`
}

func TestBadRowIsNamedAndCostsNoOther(t *testing.T) {
	for row, fault := range map[string]string{
		`{"id": oops}`:       "bad JSON",
		`{"question": "Q?"}`: "it has no query",
		`{"messages": [{"role": "assistant", "tool_calls": [{}]}]}`:        "entry 1: it has tool_calls",
		`{"messages": [{"role": "assistant", "text": "Final Answer: 1"}]}`: "entry 1: it has no text",
		`{"conversations": "Q?"}`:                                          "conversations has a JSON string",
		`{"conversations": [{"from": "robot", "value": "Q?"}]}`:            `entry 1: its role is "robot"`,
		`{"conversations": [{"from": "human", "text": "Q?"}]}`:             "entry 1: the query is empty",
		`{"conversations": [{"from": "human", "value": "Q?"}, {"from": "gpt", "value": "Final Answer: 1"}, {"from": "human", "value": "And?"}]}`: "entry 3: it asks again",
	} {
		file := read(t, 0, asks(`"a"`), row, asks("null"))
		assert.ErrorContains(t, file.Check(), "line 2: "+fault)
		_, err := file.Find("3")
		assert.NoError(t, err)
		assert.NoError(t, read(t, 1, asks(`"a"`), row).Check(), "it is past the limit")
	}
}

func TestUnknownIDNamesTheNearest(t *testing.T) {
	file := read(t, 0, asks(`"kb-0001"`), asks(`"calc-0001"`), asks(`"calc-0012"`), asks("12345678901234567890"))
	for _, typed := range []string{"calc-12", "0012", "CALC-0012"} {
		_, err := file.Find(typed)
		assert.ErrorContains(t, err, `the nearest are "calc-0012"`)
	}
	_, err := file.Find("12345678901234567890")
	assert.NoError(t, err)
}
