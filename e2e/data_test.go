package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// One agent sleeps through all the steps, as each engine costs seconds.
func TestAnAgentOutlivesABackupAPruneAndAMigration(t *testing.T) {
	t.Parallel()
	const tell = `n += 1; await local.send(f"{n} {open('notes').read()}")`
	model := modeltest.New(t, takesDictation)
	newFolder := func() user {
		return user{t, testenv.NewEnv(t).With("DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL="+model.URL), "sleeper"}
	}
	prune := func(u user, flags ...string) []any {
		return parse[object](t, u.expect(0, append([]string{"prune", "--older-than", "1ms", "--json"}, flags...)...).Stdout)["sessions"].([]any)
	}
	old, u, archive := newFolder(), newFolder(), filepath.Join(t.TempDir(), "backup")
	sleepsAfter := func(u user, cells int) {
		until(t, "the agent sleeps", func() bool {
			show := testenv.Run(t, u.env, "show", u.session, "--json")
			if show.Code != 0 {
				return false
			}
			now := parse[transcript](t, show.Stdout)
			return now.Status == "yielded" && len(now.values("tool_result", "status")) == cells
		})
	}

	// A backup of a running engine, restored to a new folder.
	old.expect(0, "run", "-s", old.session, "--detach", dictate(
		"n = 1; open('notes', 'w').write('hazelnuts'); await runtime.wait()", tell+"; await runtime.wait()", tell))
	sleepsAfter(old, 1)
	old.expect(0, "kb", "add", files{"gout.md": "Gout is a kind of arthritis."}.write(t))
	old.expect(0, "backup", archive)
	assert.Contains(t, old.expect(2, "restore", archive).Stderr, "is not empty")
	old.expect(0, "stop")
	u.expect(0, "restore", archive)
	assert.Contains(t, u.expect(0, "kb", "search", "gout").Stdout, "arthritis")
	u.expect(0, "wake", u.session, "restored")
	sleepsAfter(u, 2)
	require.Equal(t, []any{"2 hazelnuts"}, u.show().values("speech", "text"))

	// Pruning takes what has ended or was terminated, with its history.
	temporal := engineClient(t, u.env.Address())
	terminated := u.fork("-terminated")
	terminated.expect(0, "run", "-s", terminated.session, "--detach", dictate("await runtime.wait()"))
	sleepsAfter(terminated, 3)
	require.NoError(t, temporal.TerminateWorkflow(t.Context(), terminated.session, "", "a test"))
	u.expect(0, "run", "-s", `o'brien`, "hello")
	u.expect(0, "run", "-s", "scheduled", "hello")
	u.expect(0, "schedule", "add", "scheduled", "--every", "1d")
	until(t, "the schedule is listed", func() bool { return len(parse[[]object](t, u.expect(0, "schedule", "ls", "--json").Stdout)) == 1 })
	assert.ElementsMatch(t, []any{terminated.session, `o'brien`}, prune(u, "--dry-run"))
	assert.ElementsMatch(t, []any{terminated.session, `o'brien`}, prune(u))
	u.expect(2, "show", `o'brien`)
	u.expect(0, "rm", "scheduled")
	workspaces, err := os.ReadDir(filepath.Join(u.env.DataDir(), "workspaces"))
	require.NoError(t, err)
	assert.Len(t, workspaces, 1, "only the sleeper's is left")
	u.awaitDeleted(`o'brien`, "scheduled")

	// A Temporal that shares the store, and has never heard of the sleeper, does not take it for terminated.
	u.expect(0, "stop")
	stranger := newFolder()
	stranger.env = stranger.env.With("DORMOUSE_STORE=" + filepath.Join(u.env.DataDir(), "store.db"))
	stranger.expect(0, "run", "-s", "passing", "hello")
	assert.Equal(t, []any{"passing"}, prune(stranger))
	stranger.expect(0, "run", "-s", "passing", "hello")

	// On MongoDB, with --retention. A fork outlives its source.
	url := testenv.Mongo(t).URL + "/moved"
	assert.Contains(t, stranger.expect(2, "migrate", "--to", url).Stderr, "dormouse stop")
	stranger.expect(0, "stop")
	assert.Contains(t, u.expect(0, "migrate", "--to", url).Stdout, "2 sessions")
	for _, command := range [][]string{{"ls"}, {"run", "hello"}, {"serve"}, {"backup", archive}, {"rm", "passing"}, {"migrate", "--to", url + "2"}} {
		assert.Contains(t, u.expect(2, command...).Stderr, "was migrated to "+url+",", command)
	}
	assert.Contains(t, stranger.expect(2, "run", "hello").Stderr, "was migrated to "+url, "a variable names the file")
	onPurpose := u.expect(0, "ls", "--store", stranger.env.Get("DORMOUSE_STORE"))
	assert.Contains(t, onPurpose.Stdout, "passing")
	assert.Contains(t, onPurpose.Stderr, "was migrated to "+url)
	u.env = u.env.With("DORMOUSE_STORE=" + url)
	serve := u.start("serve", "--retention", "1s")
	serve.WaitReady(t)
	until(t, "the worker has pruned", func() bool { return testenv.Run(t, u.env, "show", "passing").Code == 2 })
	u.expect(0, "stop")
	require.Zero(t, serve.Wait(t).Code)

	u.expect(0, "wake", u.session, "moved")
	assert.Contains(t, u.expect(0, "follow", u.session).Stdout, "3 hazelnuts\n")
	fork := u.fork("-fork")
	u.expect(0, "rm", u.session)
	assert.Equal(t, "4 hazelnuts\n", fork.expect(0, "run", "-s", fork.session, dictate(tell)).Stdout)
}
