package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

func TestSkillsReachOnlyTheirProfileAndFollowEdits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	body := strings.Repeat("One more step.\n", 3000) + "The last step."
	write("skills/tally/SKILL.md", "---\nname: tally\ndescription: Counts things.\n---\n"+body)
	write("skills/tally/scripts/count.sh", "#!/bin/sh\necho counted")
	write("skills/secret", "")
	require.NoError(t, os.Symlink("../secret", filepath.Join(dir, "skills/tally/link")))
	write("config.yaml", "agents: {default: {skills: skills}, other: }")

	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if r.Last().Role == llm.RoleUser {
			return modeltest.Code(r.Last().Content)
		}
		return ends
	})
	u := user{t: t, env: testenv.NewEnv(t).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/m", "DORMOUSE_CONFIG="+filepath.Join(dir, "config.yaml"))}
	// cell runs code, and returns the system prompt and what the model is told of the cell.
	cell := func(code string, args ...string) (system, told string) {
		u.expect(0, append([]string{"run", code, "--nudge=false"}, args...)...)
		requests := model.Requests()
		last := requests[len(requests)-1]
		return last.Messages[0].Content, last.Last().Content
	}

	system, told := cell(`import subprocess
tally = await runtime.skill('tally')
await runtime.skill('tally')
subprocess.run([tally / 'scripts/count.sh'])
for path, mode in ('SKILL.md', 'a'), ('new', 'w'), ('link', 'r'):
    try: open(tally / path, mode)
    except PermissionError: print('refused')`, "-s=a")
	assert.Contains(t, system, "\n- tally: Counts things.")
	assert.NotContains(t, system, "One more step")
	assert.Contains(t, told, "counted\nrefused\nrefused\nrefused\n")
	assert.Contains(t, told, "scripts/count.sh")
	assert.Equal(t, 1, strings.Count(told, body))

	system, told = cell(fmt.Sprintf("try: await runtime.skill('tally')\nfinally: open(%q)", filepath.Join(dir, "skills/tally/SKILL.md")), "--agent=other")
	assert.NotContains(t, system, "tally")
	assert.Regexp(t, `(?s)has no skills.*PermissionError`, told)

	// The kernel that still runs must come to read a new skill, and a new folder in an old one's place.
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "skills/tally")))
	write("skills/tally/SKILL.md", "---\ndescription: Counts better.\n---\n")
	write("skills/new/SKILL.md", "---\ndescription: Is new.\n---\n")
	system, told = cell("[(folder / 'SKILL.md').read_text().split()[2] for folder in (tally, await runtime.skill('new'))]", "-s=a")
	assert.Contains(t, system, "\n- new: Is new.\n- tally: Counts better.")
	assert.Contains(t, told, "['Counts', 'Is']")
	assert.Contains(t, u.expect(0, "doctor").Stdout, "agents.default has 2 skills: new, tally")

	write("skills/new/SKILL.md", "---\nname: new\n---\n")
	assert.Contains(t, u.expect(2, "run", "hi").Stderr, "new/SKILL.md: it has no description")
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "skills/new")))
	write("config.yaml", "agents: {default: {skills: skills, allow_write: skills}}")
	assert.Contains(t, u.expect(1, "doctor").Stdout, "would let a cell change the skill")
}
