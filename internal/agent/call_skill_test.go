package agent_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/store"
)

func TestNewSkillWaitsForJobsAndACellReadsOnlySoMuch(t *testing.T) {
	r := newRig(t, cells(
		imports+"build = subprocess.Popen(GATE, shell=True)",
		"await runtime.skill('b')\nbuild.poll() is None",
		"open('gate', 'w').close()\nbuild.wait()",
		"for name in 'abc': print(len((await runtime.skill(name) / 'SKILL.md').read_text()))",
	)...)
	dir := t.TempDir()
	add := func(name string) {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		text := "---\ndescription: d\n---\n" + strings.Repeat("x", 200_000)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name, "SKILL.md"), []byte(text), 0o600))
	}
	// step returns all that the model is told, of which a step's own result has only a preview.
	step := func() string {
		r.step()
		results := bodies[store.ToolResult](r)
		return body(results[len(results)-1].Content)
	}
	add("a")
	skills, err := skill.Open([]string{dir}, nil)
	require.NoError(t, err)
	r.bench.Skills = skills
	r.Profiles = agent.Profiles{"default": {Skills: skills}}
	r.restart()

	step()
	add("b")
	add("c")
	assert.Regexp(t, `(?s)^True\n.*</skill>\nThe skills have changed`, step())
	step()
	told := step()
	assert.Regexp(t, `(?s)^200023\n200023\nError: .*a cell may read 512 KiB of skills`, told)
	assert.Equal(t, 2, strings.Count(told, "</skill>"))
}
