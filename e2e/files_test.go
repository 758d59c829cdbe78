package e2e_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// files maps the path of each file in a folder to its content.
type files map[string]string

func (f files) write(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for name, content := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

// filesIn requires that dir holds only folders and regular files.
func filesIn(t *testing.T, dir string) files {
	t.Helper()
	found := files{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		require.True(t, entry.Type().IsRegular(), name)
		content, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(content)
		return err
	}))
	return found
}

// writes is a reply whose code can call write(name, text).
func writes(code string) modeltest.Reply {
	return modeltest.Code(`import os, pathlib
def write(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    pathlib.Path(name).write_text(text)
` + code)
}

// elsewhere returns the user on another host, who has the store and no workspace.
func (u user) elsewhere() user {
	u.env = testenv.NewEnv(u.t).With("DORMOUSE_STORE=" + filepath.Join(u.env.DataDir(), "store.db"))
	return u
}

func TestFilesGoInAndWhatTheTurnWroteComesOut(t *testing.T) {
	t.Parallel()
	raw := "\xef\xbb\xbfa;b\r\n\x00\xff" + strings.Repeat("0123456789", 250_000)
	in, out := files{"a,b.csv": raw, "notes/kept": "1", "notes/changed": "2"}.write(t), t.TempDir()
	u := newUser(t,
		writes("import shutil\nshutil.copy('a,b.csv', 'copy.csv')\nwrite('notes/changed', open('notes/kept').read())"), ends,
		writes("write('second', '3')"), ends)

	run := u.expect(0, "run", "-s", u.session, "--file", in+"/a,b.csv", "--file", in+"/notes", "--out", out+"/first", "--json", "--nudge=false", "go")
	assert.Equal(t, []any{"copy.csv", "notes/changed"}, parse[object](t, run.Stdout)["files"])
	assert.Regexp(t, `(?s)files > a,b.csv, notes/\n.*wrote copy.csv, notes/changed\ncopied 2 files`, run.Stderr)
	assert.Equal(t, files{"copy.csv": raw, "notes/changed": "1"}, filesIn(t, out+"/first"))

	u.expect(0, "run", "-s", u.session, "--out", out+"/second", "again")
	assert.Equal(t, files{"second": "3"}, filesIn(t, out+"/second"))
}

func TestOutCopiesMoreFilesThanTheResultNames(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	run := newUser(t, writes("for n in range(1100): write(str(n), 'x')"), ends).expect(0, "run", "--out", out, "--json", "go")
	assert.Len(t, parse[object](t, run.Stdout)["files"], 1000)
	assert.Len(t, filesIn(t, out), 1100)
}

func TestOutCopiesHoweverTheTurnEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		then    modeltest.Reply
		ctrlCAt string
	}{
		"exhausted": {then: modeltest.Code("pass")},
		"failed":    {then: modeltest.Refusal(http.StatusUnauthorized, "no")},
		"cancelled": {hangs, "Let me"},
		"asleep":    {sleeps, "until woken"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out := t.TempDir()
			run := newUser(t, writes("write('draft', 'so far')"), c.then).start("run", "--max-steps", "2", "--out", out, "go")
			if c.ctrlCAt != "" {
				run.WaitFor(t, c.ctrlCAt)
				run.Signal(t, os.Interrupt)
			}
			result := run.Wait(t)
			assert.Equal(t, 1, result.Code)
			assert.Contains(t, result.Stderr, name)
			assert.Equal(t, files{"draft": "so far"}, filesIn(t, out), result)
		})
	}
}

func TestAFileReachesAnAgentThatSleeps(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, modeltest.Code("await local.send(open('late').read())"), ends)
	u.sleep()
	assert.Equal(t, "news\n", u.expect(0, "run", "-s", u.session, "--file", files{"late": "news"}.write(t)+"/late", "here").Stdout)
}

func TestChatHandsFilesInOnce(t *testing.T) {
	t.Parallel()
	appends := modeltest.Code("with open('log', 'a') as f: f.write('+')\nawait local.send(open('log').read())")
	chat := newUser(t, appends, ends, appends, ends).pipe("one\ntwo\n", "chat", "--file", files{"log": "0"}.write(t)+"/log")
	assert.Equal(t, "0+\n0++\n", chat.Stdout, chat)
}

func TestBadFileFlagsAreRefusedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t).With("DORMOUSE_MODEL=openai/none")}
	dir := files{"a/x": "", "b/x": ""}.write(t)
	for want, flags := range map[string][]string{
		"no such file":        {"--file", dir + "/missing"},
		`would both be "x"`:   {"--file", dir + "/a/x", "--file", dir + "/b/x"},
		"name another folder": {"--out", dir + "/a/x/out"},
		"--detach does not":   {"--out", dir, "--detach"},
		"--out is empty":      {"--out", ""},
	} {
		assert.Contains(t, u.expect(2, append([]string{"run", "go"}, flags...)...).Stderr, want)
	}
	assert.NoDirExists(t, u.env.DataDir())
}

func TestCpGivesTheSameFromTheWorkspaceAndFromTheSnapshot(t *testing.T) {
	t.Parallel()
	outside := files{"secret": "secret"}.write(t)
	u := newUser(t, writes(fmt.Sprintf(`write('a:b.txt', '\x1b[2J')
write('d/e/f', 'deep')
write('d.txt', 'beside')
os.symlink(%[1]q, 'folder-link')
os.symlink(%[1]q + '/secret', 'd/file-link')
os.mkfifo('pipe')`, outside)), ends, ends)
	u.session += ":team"
	u.expect(0, "run", "-s", u.session, "go")
	u.expect(0, "run", "-s", u.session, "--file", files{"given": "no cell saw it"}.write(t)+"/given", "keep this")

	for name, u := range map[string]user{"workspace": u, "snapshot": u.elsewhere()} {
		t.Run(name, func(t *testing.T) {
			u.t = t
			from := u.session + ":"
			assert.Equal(t, "\x1b[2J", u.expect(0, "cp", from+"a:b.txt", "-").Stdout)
			assert.Equal(t, "no cell saw it", u.expect(0, "cp", from+"given", "-").Stdout)

			out := t.TempDir()
			for _, c := range [][2]string{{"d/e/f", ""}, {"./d.txt", "/renamed"}, {"d.txt", "/made/"}, {"d", ""}, {"d/", "/other"}} {
				u.expect(0, "cp", from+c[0], out+c[1])
			}
			assert.Equal(t, files{"f": "deep", "renamed": "beside", "made/d.txt": "beside", "d/e/f": "deep", "other/e/f": "deep"}, filesIn(t, out))

			out = t.TempDir()
			all := parse[object](t, u.expect(0, "cp", from+".", out, "--json").Stdout)
			assert.Contains(t, all["files"], out+"/d/e/f")
			assert.Len(t, all["left_out"], 3)
			assert.Equal(t, files{"a:b.txt": "\x1b[2J", "d/e/f": "deep", "d.txt": "beside", "given": "no cell saw it"}, filesIn(t, out))

			for path, want := range map[string]string{
				"missing": "has no missing", "folder-link/secret": "has no", "d/file-link": "is a link", "d": "is a folder",
				"../x": "not a path in the workspace", outside + "/secret": "not a path in the workspace",
			} {
				assert.Contains(t, u.expect(2, "cp", from+path, "-").Stderr, want)
			}
			assert.Contains(t, u.expect(1, "cp", from+"pipe", "-").Stderr, "it is a pipe")
			assert.Contains(t, u.expect(2, "cp", "nobody:x", "-").Stderr, "there is no session nobody")
		})
	}
}

func TestCpWritesThroughNoLinkThatLeavesDest(t *testing.T) {
	t.Parallel()
	u := newUser(t, writes("for name in ['a/b', 'c', 'good']: write(name, 'new')"), ends)
	u.expect(0, "run", "-s", u.session, "go")
	outside, out := files{"c": "old"}.write(t), t.TempDir()
	require.NoError(t, os.Symlink(outside, out+"/a"))
	require.NoError(t, os.Symlink(outside+"/c", out+"/c"))

	assert.Contains(t, u.expect(1, "cp", u.session+":.", out).Stderr, "could not copy c: ")
	assert.Equal(t, files{"c": "old"}, filesIn(t, outside))
	assert.FileExists(t, out+"/good")
}
