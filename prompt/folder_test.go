package prompt_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/prompt"
)

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func TestFolderReadsTextsAndChats(t *testing.T) {
	chat := api.Prompt{Messages: []api.PromptMessage{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "{text}"}}}
	folder := prompt.Folder(write(t, t.TempDir(), map[string]string{
		"bare": "bare", "a.txt": "text\n", "a.md": "markdown", "a/v1.2.prompt": "nested\n\n",
		"windows.txt": "\xff\xfea\x00\r\x00\n\x00b\x00",
		"y.yaml":      "- {role: System, content: Be brief.}\n- role: user\n  content: '{text}'\n",
		"j.json":      `{"messages": [{"role": "system", "content": [{"type": "text", "text": "Be brief."}]}, {"role": "user", "content": "{text}"}]}`,
	}))
	for id, want := range map[string]api.Prompt{
		"bare": {Text: "bare"}, "a": {Text: "text"}, "./a.md": {Text: "markdown"}, "a/v1.2": {Text: "nested\n"},
		"windows": {Text: "a\nb"}, "y": chat, "j.json": chat,
	} {
		got, err := folder.Prompt(t.Context(), id)
		require.NoError(t, err, id)
		assert.Len(t, got.Version, 12)
		got.Version = ""
		assert.Equal(t, want, got, id)
	}
}

func TestFolderVersionFollowsTheContent(t *testing.T) {
	dir := t.TempDir()
	version := func(content string) string {
		got, err := prompt.Folder(write(t, dir, map[string]string{"a.txt": content})).Prompt(t.Context(), "a")
		require.NoError(t, err)
		return got.Version
	}
	assert.Equal(t, version("one\n"), version("one\r\n"))
	assert.NotEqual(t, version("one"), version("two"))
}

func TestFolderRefusesForGood(t *testing.T) {
	parent := write(t, t.TempDir(), map[string]string{
		"outside.txt": "secret", "in/.env": "secret", "in/a.txt": "a",
		"in/big.txt":  strings.Repeat("a", 1<<20+1),
		"in/bad.json": "[", "in/torn.yaml": "- [", "in/map.yaml": "a: b", "in/role.yaml": "- {role: tool, content: a}",
		"in/unquoted.yaml": "- role: user\n  content: {text}",
	})
	dir := filepath.Join(parent, "in")
	require.NoError(t, os.Symlink("../outside.txt", filepath.Join(dir, "link.txt")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for id, want := range map[string]string{
		"none": `there is no prompt "none"`, "a.txt/b": "there is no prompt", "pipe": "there is no prompt",
		"": "outside", "../outside": "outside", filepath.Join(parent, "outside"): "outside", ".env": "hidden",
		"link": "escapes", "big": "limit of 1048576 bytes", "bad": "JSON is cut short", "torn": "line 2: did not find", "map": "not a chat",
		"role": `role "tool"`, "unquoted": "in quotes", "prompts:/a": "MLFLOW_TRACKING_URI", "a\x00": "invalid",
	} {
		_, err := prompt.Folder(dir).Prompt(t.Context(), id)
		assert.ErrorIs(t, err, prompt.ErrInvalid, id)
		assert.ErrorContains(t, err, want, id)
	}
	_, err := prompt.Folder(filepath.Join(parent, "gone")).Prompt(t.Context(), "a")
	assert.ErrorIs(t, err, prompt.ErrInvalid)
}

func TestFirstOfMovesOnOnlyWhenAPromptIsAbsent(t *testing.T) {
	down := errors.New("down")
	both := prompt.FirstOf(
		prompt.Folder(write(t, t.TempDir(), map[string]string{"a.txt": "file", "bad.json": "["})),
		prompt.ProviderFunc(func(_ context.Context, id string) (api.Prompt, error) {
			switch id {
			case "none", "prompts:/none":
				return api.Prompt{}, prompt.NotFoundf("not registered")
			case "down":
				return api.Prompt{}, down
			}
			return api.Prompt{Text: "registry"}, nil
		}),
	)
	for id, want := range map[string]string{"a": "file", "prompts:/a": "registry", "b@prod": "registry", "a/3": "registry"} {
		got, err := both.Prompt(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, want, got.Text, id)
	}
	_, err := both.Prompt(t.Context(), "bad")
	assert.ErrorContains(t, err, "JSON is cut short")
	_, err = both.Prompt(t.Context(), "none")
	assert.ErrorIs(t, err, prompt.ErrInvalid)
	assert.ErrorContains(t, err, "add the file; and not registered")
	_, err = both.Prompt(t.Context(), "prompts:/none")
	assert.EqualError(t, err, "not registered")
	_, err = both.Prompt(t.Context(), "down")
	assert.Equal(t, down, err)
}

func TestFolderReadsACodePageOnlyByItsName(t *testing.T) {
	dir := write(t, t.TempDir(), map[string]string{"a.yaml": "- {role: system, content: 1.10}\n- {role: user, content: caf\xe9?}"})
	_, err := prompt.Folder(dir).Prompt(t.Context(), "a")
	require.ErrorIs(t, err, prompt.ErrInvalid)
	assert.Regexp(t, "line 2 is not UTF-8: .*--encoding", err)
	got, err := prompt.Folder(dir).Prompt(textfile.WithEncoding(t.Context(), "windows-1252"), "a")
	require.NoError(t, err)
	assert.Equal(t, []api.PromptMessage{{Role: "system", Content: "1.10"}, {Role: "user", Content: "café?"}}, got.Messages)
}
