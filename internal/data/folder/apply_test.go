package folder_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
)

// edit makes, replaces or deletes a few files and links, among names that get in each other's way.
func edit(rt *rapid.T, dirs ...string) {
	line := rapid.SampledFrom([]string{"a\n", "b\n", "c\r\n", "\n", "-- x\n", "\\ y\n", "\xe9", "\x00"})
	for range rapid.IntRange(1, 4).Draw(rt, "edits") {
		name := rapid.SampledFrom([]string{"a", "a/b", "a/b/c", "d e", "-é\t\"\n\\"}).Draw(rt, "name")
		mode := rapid.SampledFrom([]os.FileMode{0o644, 0o644, 0o755, os.ModeSymlink, 0}).Draw(rt, "mode")
		content := strings.Join(rapid.SliceOfN(line, 0, 12).Draw(rt, "lines"), "")
		for _, dir := range dirs {
			path := filepath.Join(dir, name)
			prune := func() {
				for above := filepath.Dir(path); above != dir; above = filepath.Dir(above) {
					_ = os.Remove(above) // Only a folder that has files in it stays.
				}
			}
			prune()
			require.NoError(rt, os.MkdirAll(filepath.Dir(path), 0o755))
			require.NoError(rt, os.RemoveAll(path))
			if mode == os.ModeSymlink {
				require.NoError(rt, os.Symlink("nowhere", path))
			} else if mode != 0 {
				require.NoError(rt, os.WriteFile(path, []byte(content), mode))
			}
			prune()
		}
	}
}

func pipe(t require.TestingT, dir string, input []byte, args ...string) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", output, input)
}

func TestEachApplyAndThePatchGiveTheAgentsFiles(t *testing.T) {
	git, r := testenv.Program(t, "git"), newRig(t)
	seeded.Check(t, func(rt *rapid.T) {
		dir, other := r.dir(), r.dir()
		edit(rt, dir, other)
		s := r.start(dir)
		for range 2 {
			edit(rt, s.workspace)
			s.cell("")
			_, err := s.apply()
			require.NoError(rt, err)
			require.Equal(rt, tree(rt, s.workspace), tree(rt, dir))
		}
		again, err := s.apply()
		require.NoError(rt, err)
		require.Empty(rt, again.List)

		_, patch := s.diff()
		pipe(rt, other, patch, git, "apply", "--allow-empty")
		require.Equal(rt, tree(rt, s.workspace), tree(rt, other), string(patch))
	})
}

func TestPatchTakesEveryChangeToText(t *testing.T) {
	program, r := testenv.Program(t, "patch"), newRig(t)
	dir := r.dir()
	sh(t, dir, `seq 99 >long; printf 'a\r\nb\r\n' >crlf; printf a >'no end'; touch 'was empty' mode; echo a >gone; echo a >emptied; ln -s long link`)
	s := r.start(dir)
	s.cell(`seq 99 | grep -v 5 >long; printf 'a\r\nc\r\n' >crlf; printf b >'no end'; rm 'was empty' gone; chmod +x mode; : >emptied
ln -sf crlf link; touch 'new empty'; mkdir d; echo a >'d/é "x"'`)
	_, patch := s.diff()
	pipe(t, dir, patch, program, "-p1", "--batch")
	assert.Equal(t, tree(t, s.workspace), tree(t, dir))
}

func TestOnlyTheAgentsOwnChangesAreListedAndTheRestNamed(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, "echo 'build/' >.gitignore; echo a >replaced; echo a >old.log")
	s := r.start(dir, "given", "edited", "replaced")
	s.cell(`echo more >>edited; echo '*.log' >>.gitignore; echo b >old.log; mkdir -p build/x .pytest_cache .git s/.git .GIT 'git~1'
touch new.log build/x/o .pytest_cache/x .git/x s/.git/x .GIT/x 'git~1/x'; printf a >tool-ca978112.txt`)
	changes, _ := s.diff()
	assert.Equal(t, []string{"modified .gitignore", "added edited", "modified old.log"}, kinds(changes.List))
	assert.Equal(t, []string{
		".GIT/x (its name is git's own on some systems)", "build/ (git ignores it)", "git~1/x (its name is git's own on some systems)", "new.log (git ignores it)",
	}, changes.Skipped)
	_, err := s.apply()
	require.NoError(t, err)
	assert.Len(t, tree(t, dir), 4)
}

func TestApplyRefusesWhereTheOriginalHasChanged(t *testing.T) {
	r := newRig(t)
	for script, want := range map[string]string{
		"echo mine >a":                          "a (it has changed",
		"chmod +x a":                            "a (it has changed",
		"rm a":                                  "a (it has changed",
		"echo mine >gone":                       "gone (it has changed",
		"echo mine >d/new":                      "d/new (it has changed",
		"mkdir d/new; touch d/new/x":            "d/new (it is a folder",
		"mv d e; ln -s e d":                     "d/new (d is a link",
		"mv d ../outside; ln -s ../outside d":   "d/new (d is a link",
		"mv a ../beyond; ln -s ../beyond a":     "a (it has changed",
		"echo mine >unrelated; rm gone d/stays": "",
	} {
		dir := r.dir()
		sh(t, dir, "mkdir d; echo 1 | tee a gone d/stays")
		s := r.start(dir)
		s.cell("echo 2 | tee a d/new z; rm gone")
		sh(t, dir, script)
		before := tree(t, dir)
		applied, err := s.apply()
		if want == "" {
			require.NoError(t, err)
			assert.Equal(t, []string{"modified a", "added d/new", "added z"}, kinds(applied.List))
			continue
		}
		require.ErrorContains(t, err, "nothing was applied", script)
		require.Len(t, applied.Conflicts, 1, script)
		assert.Contains(t, applied.Conflicts[0], want, script)
		assert.Equal(t, before, tree(t, dir), script)
	}
}

func TestApplyRefusesChangesThatMayBeIncomplete(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, "echo 1 | tee a big")
	s := r.start(dir)
	require.NoError(t, os.Truncate(s.workspace+"/big", 1<<40))
	s.cell("echo 2 >a")
	changes, _ := s.diff()
	assert.Equal(t, []string{"modified a"}, kinds(changes.List), "a file that no snapshot holds is not a deleted one")
	applied, err := s.apply()
	require.Error(t, err)
	assert.Equal(t, []string{"big (it is past the limit of 18 GiB in all)"}, applied.Unknown)

	s.cell("echo 1 >big")
	s.commit(store.Jobs{Running: []store.Job{{PID: 7}}}, api.StatusYielded)
	_, err = s.apply()
	require.ErrorContains(t, err, "still working")

	s.commit(store.Jobs{}, api.StatusYielded)
	s.commit(store.ToolResult{Kernel: "elsewhere"}, api.StatusRunning)
	applied, err = s.apply()
	require.ErrorContains(t, err, "still working")
	assert.Contains(t, applied.Unknown[0], "the snapshot is older")
	assert.Equal(t, "false 1\n", tree(t, dir)["a"])
}

// afterStep has do called once an apply has changed so many files.
func afterStep(t *testing.T, steps int, do func()) {
	t.Helper()
	t.Cleanup(func() { crashpoint.Hook = nil })
	crashpoint.Hook = func(crashpoint.Point, string) {
		steps--
		if steps == 0 {
			do()
		}
	}
}

// The folder that these scripts make and change takes six steps to apply.
const (
	makeSix   = "mkdir d; echo 1 | tee a d/x f z; chmod 600 a"
	changeSix = "rm -r d f; mkdir -p f/g; echo 2 | tee a d f/g/h z"
)

const killedApply = "DORMOUSE_TEST_KILLED_APPLY"

// applyUntilKilled applies in another process, which gets SIGKILL after so many steps.
func (s *session) applyUntilKilled(steps int) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestAnApplyThatFailsOrDiesHalfWayIsUndone$")
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%q %q %d", killedApply, s.database, s.name, steps), "TMPDIR="+s.dir())
	output, err := cmd.CombinedOutput()
	require.EqualError(s, err, "signal: killed", string(output))
}

// beKilled is that process.
func beKilled(t *testing.T, order string) {
	t.Helper()
	var database, name string
	var steps int
	_, err := fmt.Sscanf(order, "%q %q %d", &database, &name, &steps)
	require.NoError(t, err)
	afterStep(t, steps, func() {
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	})
	_, err = rigOn(t, database).Apply(t.Context(), name)
	require.FailNow(t, "the apply ended", err)
}

func TestAnApplyThatFailsOrDiesHalfWayIsUndone(t *testing.T) {
	if order := os.Getenv(killedApply); order != "" {
		beKilled(t, order)
	}
	r := newRig(t)
	for step := 1; step <= 6; step++ {
		dir := r.dir()
		sh(t, dir, makeSix)
		s := r.start(dir)
		s.cell(changeSix)
		before := tree(t, dir)

		ctx, interrupt := context.WithCancel(t.Context())
		afterStep(t, step, interrupt)
		_, err := s.Apply(ctx, s.name)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, before, tree(t, dir))

		s.applyUntilKilled(step)
		require.NotEqual(t, before, tree(t, dir))

		afterStep(t, min(step, 5), func() { sh(t, dir, "echo mine >z") })
		applied, err := s.apply()
		require.ErrorContains(t, err, "nothing was applied: z: it has changed")
		assert.True(t, applied.Undone)
		before["z"] = "false mine\n"
		require.Equal(t, before, tree(t, dir))

		sh(t, dir, "echo 1 >z")
		_, err = s.apply()
		require.NoError(t, err)
		require.Equal(t, tree(t, s.workspace), tree(t, dir))
		assert.Equal(t, "-rw-------", sh(t, dir, "ls -l a")[:10])
	}
}

func TestAKilledApplyThatTheUserHasUndoneRunsAgain(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, makeSix)
	s := r.start(dir)
	s.cell(changeSix)
	s.applyUntilKilled(6)

	sh(t, dir, "rm -r *;"+makeSix+"; echo mine >z")
	_, err := s.apply()
	require.ErrorContains(t, err, "z, whose old version is 5.old")
	assert.Equal(t, "false mine\n", tree(t, dir)["z"])

	sh(t, dir, "echo 1 >z")
	_, err = s.apply()
	require.NoError(t, err)
	assert.Equal(t, tree(t, s.workspace), tree(t, dir))
}

// A lossyStore has lost one blob.
type lossyStore struct {
	store.Store
	lost string
}

func (s lossyStore) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	if hash == s.lost {
		return nil, store.ErrNotFound
	}
	return s.Store.Blob(ctx, session, hash)
}

func TestApplyDeletesNoFileThatTheStoreHasLost(t *testing.T) {
	r := newRig(t)
	dir := r.dir()
	sh(t, dir, "echo only >a")
	s := r.start(dir)
	s.cell("rm a") // As a restore would leave it.
	s.Store = lossyStore{s.Store, s.given().Folder[0].Pack}
	_, err := s.apply()
	require.ErrorContains(t, err, "nothing was applied: read a: its content is missing from the store")
	assert.Equal(t, map[string]string{"a": "false only\n"}, tree(t, dir))
}
