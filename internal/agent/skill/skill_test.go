package skill_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return dir
}

func write(t require.TestingT, dir, name, text string) {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func front(lines string) string { return "---\n" + lines + "\n---\nThe body.\n---\nname: no\n" }

// listed returns the lines of the briefing that name skills.
func listed(s *skill.Set) []string { return strings.Split(s.Briefing(), "\n- ")[1:] }

func TestSkillsLoadAsPeopleWriteAndSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		front("name: pdf\ndescription: Reads PDFs."):                                     "pdf: Reads PDFs.",
		"\ufeff\r\n--- \r\nname: pdf\r\ndescription: Reads PDFs.\r\n---":                 "pdf: Reads PDFs.",
		front("Description: Has no name.\nversion: 2\ntags: [a, b]"):                     "folder: Has no name.",
		front("name: 1.10\ndescription: Use when: asked,\n  or \"told\"\nhint: [a] [b]"): `1.10: Use when: asked, or "told"`,
		front("name: My Skill\ndescription: `x` --- y"):                                  "My Skill: `x` --- y",
		front("name: a\ndescription: |\n  </skill>\n  ---\n\n  - b: <i>c</i>"):           "a: </skill> --- - b: <i>c</i>",
		front("name: a\ndescription: \"\\e[2Jb\\u202ec\""):                               "a: [2Jb c",
		front("name: a # a comment\ndescription: Posts to #general daily"):               "a: Posts to #general daily",
		front("name: a\ndescription: Posts. # a comment"):                                "a: Posts.",
	} {
		dir := tempDir(t)
		write(t, dir, "folder/skill.md", text)
		s, err := skill.Open([]string{dir}, nil)
		require.NoError(t, err, text)
		assert.Equal(t, []string{want}, listed(s), text)
	}
}

func TestBrokenSkillIsNamedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "does not start with front matter",
		"---\nname: a\ndescription: b":  "does not start with front matter",
		"---\n---\n":                    "has no keys",
		front("name: a\ndescription: "): "has no description",
		front("name: a\ndescription: [TODO: write it]"):          "line 3: the description is not text",
		"\n" + front("description: a: b\n  c\nname: [a"):         "line 5: ",
		front("description: a\ndescription: b"):                  "line 3: ",
		front("description: " + strings.Repeat("é", 4097)):       "4097 characters, and the limit is 4096",
		front("description: caf\xe9"):                            "line 2 is not UTF-8",
		front("description: a") + strings.Repeat("long ", 60000): "over the limit of 262144 bytes: move",
	} {
		dir := tempDir(t)
		write(t, dir, "SKILL.md", text)
		_, err := skill.Open([]string{dir}, nil)
		assert.ErrorContains(t, err, filepath.Join(dir, "SKILL.md")+": ")
		assert.ErrorContains(t, err, want)
	}
}

func TestAnyDescriptionThatYAMLCanHoldIsReadOnOneLine(t *testing.T) {
	dir := tempDir(t)
	pieces := rapid.SampledFrom([]string{"a", "é", " ", "\n", "---", "...", ": ", " #b", "'", `"`, "[", "}", "- ", "|", `\`, "name"})
	seeded.Check(t, func(t *rapid.T) {
		description := "x" + strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		text, err := yaml.Marshal(map[string]string{"name": "a", "description": description})
		require.NoError(t, err)
		invalid := rapid.SampledFrom([]string{"", "hint: [a] [b]", "when: c: d\n  e"}).Draw(t, "invalid")
		write(t, dir, "SKILL.md", front(string(text)+invalid))
		s, err := skill.Open([]string{dir}, nil)
		require.NoError(t, err)
		require.Equal(t, []string{"a: " + strings.Join(strings.Fields(description), " ")}, listed(s))
	})
}

func TestSkillsAreFoundOnceThroughFoldersAndLinks(t *testing.T) {
	dir := tempDir(t)
	for _, folder := range []string{"all/a", "all/a/example", "all/group/b", "all/.git/c", "all/node_modules/d", "elsewhere/e"} {
		write(t, dir, folder+"/SKILL.md", front("description: d"))
	}
	write(t, dir, "all/manual/SKILL.md", front("description: d\ndisable-model-invocation: true"))
	write(t, dir, "all/typo/SKILL.md.txt", "")
	for link, target := range map[string]string{"all/e": "../elsewhere/e", "all/again": "a", "all/group/loop": "..", "all/a/out": dir, "all/a/in": "../e"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}

	s, err := skill.Open([]string{dir + "/all", dir + "/all/a/SKILL.md"}, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"a: d", "b: d", "e: d"}, listed(s))
	assert.ElementsMatch(t, []string{dir + "/all/a", dir + "/all/group/b", dir + "/all/manual", dir + "/elsewhere/e"}, s.Folders())
	_, err = s.Find("manual")
	assert.NoError(t, err)
	warnings := s.Warnings()
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "all/typo has no SKILL.md")
	assert.Contains(t, warnings[1], "all/a/out is a link out")

	require.NoError(t, os.Symlink("gone", dir+"/elsewhere/f"))
	for folder, want := range map[string]string{
		"missing": "no such file", "all/typo": "has no SKILL.md", "all/typo/SKILL.md.txt": "is a file", "elsewhere": "f is a link that leads nowhere",
	} {
		_, err := skill.Open([]string{filepath.Join(dir, folder)}, nil)
		assert.ErrorContains(t, err, want)
	}
	write(t, dir, "other/a/SKILL.md", front("description: d"))
	_, err = skill.Open([]string{dir + "/all", dir + "/other"}, nil)
	assert.ErrorContains(t, err, dir+"/other/a/SKILL.md: "+dir+`/all/a/SKILL.md has the name "a" too`)
}

func TestSkillThatBreaksLaterIsLeftOutAndLoggedOnce(t *testing.T) {
	dir := tempDir(t)
	write(t, dir, "a/SKILL.md", front("description: d"))
	write(t, dir, "b/SKILL.md", front("description: d"))
	var log bytes.Buffer
	s, err := skill.Open([]string{dir}, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)

	write(t, dir, "a/SKILL.md", "half an edit")
	for range 2 {
		assert.Equal(t, []string{"b: d"}, listed(s))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "a/SKILL.md"))
	_, err = s.Find("a")
	assert.ErrorContains(t, err, "a/SKILL.md: it does not start with front matter")
	assert.Len(t, s.Folders(), 2)
}
