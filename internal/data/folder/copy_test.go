package folder_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

// newGitRig gives the user a name, and ignore rules of their own.
func newGitRig(t *testing.T) rig {
	t.Helper()
	testenv.Program(t, "git")
	r := newRig(t)
	sh(t, r.home, `printf '[user]\nname = U\nemail = u@example.com\n[protocol "file"]\nallow = always\n[core]\nexcludesFile = ~/mine\n' >.gitconfig; echo '*.mine' >mine`)
	return r
}

const (
	commitMain = `mkdir -p main/src/deep main/build; cd main; git init -q $FORMAT
printf '*.log\r\nbuild/\r\n' >.gitignore; printf '/*.tmp\n!keep.log\n' >src/.gitignore
for f in a.txt gone tracked.log build/tracked src/deep/b.py run; do echo $f >$f; done; chmod +x run; ln -s a.txt link
git add -Af; git commit -qm one; cd ..
`
	work = `echo '*.local' >>$(git rev-parse --git-path info/exclude)
for f in new staged x.log x.mine x.local build/out src/x.tmp src/keep.log src/deep/x.tmp; do echo $f >$f; done
echo more >>a.txt; rm gone; git add staged
`
)

func TestGitSaysInTheCopyWhatItSaysInTheOriginal(t *testing.T) {
	r := newGitRig(t)
	for name, script := range map[string]string{
		"a repository":    commitMain + "mv main it; cd it;" + work,
		"packed, index 3": commitMain + "mv main it; cd it; git gc -q;" + work + "git add -N new",
		"index 4":         commitMain + "mv main it; cd it;" + work + "git update-index --index-version 4",
		"a split index":   commitMain + "mv main it; cd it; git update-index --split-index;" + work,
		"SHA-256":         "FORMAT=--object-format=sha256;" + commitMain + "mv main it; cd it;" + work,
		"a linked tree":   commitMain + "git -C main worktree add -q ../it; cd it; git commit -qm two --allow-empty;" + work,
		"alternates":      commitMain + "git clone -qs main it; cd it;" + work,
		"shallow":         commitMain + "git -C main commit -qm two --allow-empty; git clone -q --depth 1 file://$PWD/main it; cd it;" + work,
		"a submodule": commitMain + "git clone -q main it; cd it; git submodule -q add ../main sub; git commit -qm two;" +
			"(cd sub;" + work + ");" + work,
	} {
		t.Run(name, func(t *testing.T) {
			const ask = "git status --short --branch; git log --oneline; git diff HEAD; git submodule status"
			top := r.dir()
			sh(t, top, script)
			s := r.start(top + "/it")
			want := sh(t, top+"/it", ask)
			require.NoError(t, os.RemoveAll(top))

			noHome := "export HOME=" + r.dir() + ";"
			assert.Equal(t, want, sh(t, s.workspace, noHome+ask))
			assert.Empty(t, sh(t, s.workspace, noHome+"git ls-files --others --ignored --exclude-standard"))
			assert.Equal(t, "U\n", sh(t, s.workspace, noHome+"git fsck --no-dangling; git commit -qam mine; git log -1 --format=%an"))
			assert.Empty(t, s.notes)
		})
	}
}

func TestWithoutGitTheCopyStillKeepsWhatIsTracked(t *testing.T) {
	r, path := newGitRig(t), os.Getenv("PATH")
	top := r.dir()
	sh(t, top, commitMain+"cd main;"+work+"rm x.mine")
	t.Setenv("PATH", "")
	s := r.start(top + "/main")
	t.Setenv("PATH", path)
	assert.Equal(t, sh(t, top+"/main", "git status --short"), sh(t, s.workspace, "git status --short --ignored"))
}

func TestNoCredentialIsCopied(t *testing.T) {
	r := newGitRig(t)
	top := r.dir()
	sh(t, top, commitMain+`cd main
git remote add origin 'https://SECRET@example.com/a.git?token=SECRET'; git config branch.x.remote https://u:SEC@RET@example.com/b
git config http.https://example.com/.extraheader 'Authorization: SECRET'; git config url.https://SECRET@example.com/.insteadOf gh:
git config credential.helper '!echo SECRET'; echo SECRET >.git/hooks/pre-push; echo SECRET >.git/credentials; echo SECRET >dormouse.yaml
git update-ref -m 'pull https://u:SECRET@example.com/a' refs/heads/x HEAD; mkdir data; echo SECRET >data/store.db; ln -s dormouse.yaml AGENTS.md
mv .git .bare; echo 'gitdir: .bare' >.git`)
	r.Hidden = []string{top + "/main/data", top + "/main/dormouse.yaml"}
	s := r.start(top + "/main")
	assert.NotRegexp(t, "SEC|RET", fmt.Sprint(tree(t, s.workspace), s.folder.Instructions))
	assert.Equal(t, "https://example.com/a.git\n", sh(t, s.workspace, "git remote get-url origin"))
	assert.Contains(t, s.notes, `left out "data" (it is hidden from cells)`)

	s.cell("mkdir data .bare; echo x >data/new; echo x >.bare/new; echo x >fine")
	applied, err := s.apply()
	require.Error(t, err)
	assert.Equal(t, []string{".bare/new (it belongs to git or to dormouse)"}, applied.Conflicts)
	assert.NoFileExists(t, top+"/main/fine")

	s.cell("rm -r .bare; echo x >dormouse.yaml")
	applied, err = s.apply()
	require.NoError(t, err)
	assert.Equal(t, []string{"added fine"}, kinds(applied.List))
	assert.Equal(t, []string{"data/new (it is hidden from cells)", "dormouse.yaml (it is hidden from cells)"}, applied.Skipped)
	assert.Equal(t, "SECRET\nSECRET\n", sh(t, top+"/main", "cat data/* dormouse.yaml"))
}

func TestCpLeavesTheUsersRepositoryAlone(t *testing.T) {
	r := newGitRig(t)
	top := r.dir()
	sh(t, top, commitMain)
	s := r.start(top + "/main")
	s.cell("echo theirs >a.txt; mkdir .git/hooks; touch .git/hooks/pre-commit")
	sh(t, top+"/main", "git commit -qm two --allow-empty")
	before := tree(t, top+"/main")
	found, err := s.Find(t.Context(), s.name, ".")
	require.NoError(t, err)

	report, err := found.Copy(t.Context(), top+"/main")
	require.NoError(t, err)
	before["a.txt"] = "false theirs\n"
	assert.Equal(t, before, tree(t, top+"/main"))
	assert.Equal(t, []string{".git (the destination has its own: use `dormouse apply`, or copy to a new folder)"}, report.LeftOut)

	report, err = found.Copy(t.Context(), top+"/new")
	require.NoError(t, err)
	assert.False(t, report.LacksData())
	assert.Equal(t, "one\n", sh(t, top+"/new", "git log --format=%s"))
}

func TestAFolderInsideARepositoryFollowsItsRulesAndGetsNoHistory(t *testing.T) {
	r := newGitRig(t)
	top := r.dir()
	sh(t, top, commitMain+"cd main; echo x >src/deep/in.log; git add -f src/deep/in.log;"+work+"touch src/deep/out.log src/deep/x.local; mkdir build/own; touch build/own/x.log")
	s := r.start(top + "/main/src/deep")
	assert.Equal(t, []string{"b.py", "in.log", "x.tmp"}, slices.Sorted(maps.Keys(tree(t, s.workspace))))
	assert.Contains(t, s.notes[0], "the copy has no .git")
	s.cell("touch new.log new.tmp")
	changes, patch := s.diff()
	assert.Equal(t, []string{"added new.tmp"}, kinds(changes.List))
	pipe(t, top+"/main/src/deep", patch, "git", "apply")
	assert.FileExists(t, top+"/main/src/deep/new.tmp")

	assert.Contains(t, tree(t, r.start(top+"/main/build/own").workspace), "x.log", "a folder that is ignored is no part of the repository")
}

func TestAPlainFolderFollowsItsGitignoreAndNamesWhatElseItLacks(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, "mkdir -p env sub/__pycache__; echo env >.gitignore; touch env/x sub/AGENTS.md sub/__pycache__/kept; mkfifo pipe")
	s := r.start(dir)
	assert.Equal(t, []string{".gitignore", "sub/AGENTS.md", "sub/__pycache__/kept"}, slices.Sorted(maps.Keys(tree(t, s.workspace))))
	assert.Equal(t, []string{`left out "pipe" (it is a pipe, socket or device)`}, s.notes)
	assert.Equal(t, []string{`"sub/AGENTS.md"`}, s.folder.MoreInstructions)
	s.cell("")
	changes, _ := s.diff()
	assert.Empty(t, changes.List)
}

func TestInstructionsAreReadAsPeopleSaveThem(t *testing.T) {
	r := newRig(t)
	for script, want := range map[string]string{
		`printf '\357\273\277a\r\nb\r\n' >AGENTS.md`:             "a\nb",
		`printf '\377\376\351\0' >AGENTS.md`:                     "é",
		"echo a >agents.md":                                      "a",
		"echo a >CLAUDE.md; ln -s CLAUDE.md AGENTS.md":           "a",
		"echo a >AGENTS.md; echo AGENTS.md >.gitignore":          "a",
		"echo a >../outside; ln -s ../outside AGENTS.md":         "",
		"echo .env | tee .env >.gitignore; ln -s .env AGENTS.md": "",
		"mkfifo AGENTS.md":                                       "",
		"yes a | head -c 40000 >AGENTS.md":                       strings.Repeat("a\n", 16<<10) + "\n[It is cut here. Read the rest in AGENTS.md.]",
	} {
		dir := r.dir()
		sh(t, dir, script)
		assert.Equal(t, want, r.start(dir).folder.Instructions, script)
	}
	dir := r.dir()
	sh(t, dir, `printf 'caf\351' >AGENTS.md`)
	_, _, err := r.Copy(t.Context(), "s", dir, textfile.UTF8)
	require.ErrorContains(t, err, "--encoding")
	copied, _, err := r.Copy(t.Context(), "s", dir, "windows-1252")
	require.NoError(t, err)
	assert.Equal(t, "café", copied.Instructions)
}

func TestWhatCannotBeAFolderIsRefused(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, "mkdir -p data/in a/.git/x a/b huge; touch file; ln -s a/b link; touch huge/x")
	require.NoError(t, os.Truncate(dir+"/huge/x", 17<<30))
	t.Chdir(dir)
	for path, want := range map[string]string{"": "empty", "no": "no such file", "file": "--file", "/": "root", "data/in": "hidden", "a/.git/x": "git's own"} {
		_, err := folder.Resolve(path, []string{dir + "/data"})
		require.ErrorIs(t, err, limits.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	path, err := folder.Resolve("link/..", nil)
	require.NoError(t, err)
	assert.Equal(t, dir+"/a", path)
	_, _, err = r.Copy(t.Context(), "s", dir+"/huge", textfile.UTF8)
	require.ErrorContains(t, err, "limit of 16 GiB")

	s := r.start(dir + "/a/b")
	again, notes, err := r.Copy(t.Context(), s.name, dir+"/a/b", textfile.UTF8)
	require.NoError(t, err)
	assert.Nil(t, again)
	assert.Contains(t, notes[0], "goes on with the copy that it has")
	_, _, err = r.Copy(t.Context(), s.name, dir+"/a", textfile.UTF8)
	assert.ErrorContains(t, err, "works on a copy of")
}
