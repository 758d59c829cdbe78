package e2e_test

import (
	"archive/zip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// Each numbered folder here has what one release left behind, on each store. Add to them;
// never make one again. Folder 1 has SQLite format 3 and MongoDB format 2, and folder 2 has formats 7 and 5.
// A mongo.zip has the embedded Temporal's database, and the store as Extended JSON. It has no workspace,
// so the agent's file must come back from the store.
const releases = "testdata/releases"

var keepRelease = flag.Int("release", 0, "keep what this build leaves behind as the fixtures of the release with this number")

// Nothing that a fixture holds may age: the sleep has no end, and the hold does not expire. The
// variables are plain data, which any version of Python restores.
const (
	cellBefore = `
import datetime, pathlib
ledger = {"primes": [2, 3, 5], "since": datetime.date(2001, 2, 3), "large": bytes(range(256)) * 256}
primes = ledger["primes"]
pathlib.Path("notes.txt").write_text("hazelnuts")
await runtime.wait(reason="the next release")`
	cellAfter = `
await local.send(f"{primes} {primes is ledger['primes']} {ledger['since']} {sum(ledger['large'])} {pathlib.Path('notes.txt').read_text()}")`

	storedChain    = "name: greet\ntasks: [{template: {name: hello, model: openai/stand-in, user_prompt_default: 'Greet {who}'}}]"
	firstWithHolds = 2
)

// keeper returns a user with no data folder yet, whose store is at url or, if that is empty, in the folder.
func keeper(t *testing.T, url string) user {
	t.Helper()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch last := r.Last().Content; {
		case last == "go":
			return modeltest.Code(cellBefore)
		case strings.Contains(last, "it is out"):
			return modeltest.Code(cellAfter)
		case last == "say refunded":
			return says("refunded")
		case strings.HasPrefix(last, "Greet "):
			return modeltest.Text("Hello, " + strings.TrimPrefix(last, "Greet "))
		}
		return ends
	})
	env := testenv.NewEnv(t).With("DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL="+model.URL)
	if url != "" {
		env = env.With("DORMOUSE_STORE=" + url)
	}
	env.WriteConfig(t, "agents: {support: {review: person}}")
	return user{t, env, "sleeper"}
}

// onEachStore runs test in parallel for each store. A test gets an empty MongoDB database, or no URL for SQLite.
func onEachStore(t *testing.T, numbers []int, test func(t *testing.T, release int, archive, url string)) {
	t.Helper()
	var server *testenv.Mongod
	start := sync.OnceValue(func() (err error) {
		if server, err = testenv.StartMongo(); err == nil {
			t.Cleanup(func() { assert.NoError(t, server.Close()) })
		}
		return err
	})
	for _, release := range numbers {
		for _, store := range []string{"sqlite", "mongo"} {
			t.Run(fmt.Sprint(release, "/", store), func(t *testing.T) {
				t.Parallel()
				var url string
				if store == "mongo" {
					testenv.Program(t, "mongod")
					require.NoError(t, start())
					url = fmt.Sprint(server.URL, "/release", release)
				}
				test(t, release, filepath.Join(releases, strconv.Itoa(release), store+".zip"), url)
			})
		}
	}
}

func TestWhatEachReleaseLeftStillWorks(t *testing.T) {
	t.Parallel()
	if *keepRelease > 0 && !t.Run("keep", keepThisRelease) {
		return
	}
	folders, err := os.ReadDir(releases)
	require.NoError(t, err)
	require.NotEmpty(t, folders)
	numbers := make([]int, len(folders))
	for i, folder := range folders {
		numbers[i], err = strconv.Atoi(folder.Name())
		require.NoError(t, err)
	}

	onEachStore(t, numbers, func(t *testing.T, release int, archive, url string) {
		u := keeper(t, url)
		kept, err := zip.OpenReader(archive)
		require.NoError(t, err)
		defer kept.Close()
		require.NoError(t, os.Mkdir(u.env.DataDir(), 0o700))
		require.NoError(t, os.CopyFS(u.env.Home(), kept))
		if url != "" {
			restoreMongo(t, url, filepath.Join(u.env.Home(), dumpFile))
		}
		u.start("serve").WaitReady(t)

		require.Equal(t, "yielded", u.show().Status)
		u.expect(0, "wake", u.session, "it is out")
		assert.Equal(t, "[2, 3, 5] True 2001-02-03 8355840 hazelnuts\n", u.expect(0, "follow", u.session).Stdout)
		after := u.show()
		assert.Equal(t, "completed", after.Status)
		assert.Equal(t, []any{"yielded", "completed"}, after.values("tool_result", "status"), "the first cell did not run again")

		assert.Contains(t, u.expect(0, "chain", "show", "earlier").Stdout, "Hello, Ada")
		assert.Equal(t, "Hello, Bo\n", u.expect(0, "chain", "run", "greet", "--var", "who=Bo").Stdout)
		if release >= firstWithHolds {
			held := parse[[]object](t, u.expect(0, "held", "--json").Stdout)
			require.Len(t, held, 1)
			u.expect(0, "approve", held[0]["id"].(string), "--by", "cy")
			assert.Equal(t, []string{"confirmed refunded cy"}, verdicts(user{t, u.env, "drafter"}, 1))
		}
	})
}

// keepThisRelease makes the fixtures that -release names. It refuses to replace any.
func keepThisRelease(t *testing.T) {
	require.NoError(t, os.Mkdir(filepath.Join(releases, strconv.Itoa(*keepRelease)), 0o750))
	onEachStore(t, []int{*keepRelease}, func(t *testing.T, _ int, archive, url string) {
		u := keeper(t, url)
		serve := u.start("serve")
		serve.WaitReady(t)
		u.sleep()
		require.Zero(t, u.pipe(storedChain, "chain", "add", "-").Code)
		u.expect(0, "chain", "run", "greet", "--var", "who=Ada", "--id", "earlier")
		draftsOf(user{t, u.env, "drafter"}, "refunded")
		forgetClosed(u, "earlier", "drafter")
		u.expect(0, "stop")
		require.Zero(t, serve.Wait(t).Code)

		// The kernels have ended, and their folder may hold megabytes of packages.
		require.NoError(t, os.RemoveAll(filepath.Join(u.env.DataDir(), "kernels")))
		kept := t.TempDir()
		require.NoError(t, os.CopyFS(filepath.Join(kept, "data"), os.DirFS(u.env.DataDir())))
		if url != "" {
			// The sleeper's file must then come back from the dump, as on another host.
			require.NoError(t, os.RemoveAll(filepath.Join(kept, "data", "workspaces")))
			dumpMongo(t, url, filepath.Join(kept, dumpFile))
		}
		file, err := os.Create(archive)
		require.NoError(t, err)
		packed := zip.NewWriter(file)
		require.NoError(t, packed.AddFS(os.DirFS(kept)))
		require.NoError(t, packed.Close())
		require.NoError(t, file.Close())
	})
}

// forgetClosed does now what Temporal would do after 30 days, so that a fixture is the same at any age.
func forgetClosed(u user, ids ...string) {
	u.t.Helper()
	temporal := engineClient(u.t, u.env.Address())
	for _, id := range ids {
		require.NoError(u.t, temporal.GetWorkflow(u.t.Context(), id, "").Get(u.t.Context(), nil))
		_, err := temporal.WorkflowService().DeleteWorkflowExecution(u.t.Context(), &workflowservice.DeleteWorkflowExecutionRequest{
			Namespace: client.DefaultNamespace, WorkflowExecution: &common.WorkflowExecution{WorkflowId: id},
		})
		require.NoError(u.t, err)
	}
	u.awaitDeleted(ids...)
}
