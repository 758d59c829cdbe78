package e2e_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestSessionThatFillsTheDiskStopsNobodyAndCanBeRemoved(t *testing.T) {
	t.Parallel()
	disk := testenv.SmallDisk(t, "size=128m")
	scripts := map[string]func(modeltest.Request) modeltest.Reply{
		"greedy": modeltest.Script(
			modeltest.Code("import itertools, os\nfor i in itertools.count(): open(f'f{i}', 'wb').write(os.urandom(1 << 20))"),
			modeltest.Code("huge = os.urandom(200 << 20)\nawait local.send('still here')"),
			modeltest.Text("")),
		"modest": modeltest.Script(
			modeltest.Code("open('mine', 'wb').write(bytes(2 << 20))\nawait local.send('written')"),
			modeltest.Text("")),
	}
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply { return scripts[r.Model](r) })
	u := user{t: t, env: testenv.NewEnv(t).With(standInEnv(model)...).With("DORMOUSE_DATA_DIR=" + filepath.Join(disk, "data"))}
	t.Cleanup(func() { _ = exec.Command(testenv.Binary(t), "stop", "--data-dir", u.env.DataDir()).Run() })
	run := func(script, session string) string {
		return u.expect(0, "run", "--model", "openai/"+script, "--session", session, "go").Stdout
	}

	assert.Contains(t, run("greedy", "greedy"), "still here")
	assert.Contains(t, model.Requests()[1].Last().Content, "met its disk quota")
	assert.Contains(t, run("modest", "first"), "written")

	// Something else takes the rest, and the engine has to start on a full disk.
	u.expect(0, "stop")
	testenv.FillDisk(t, disk)
	assert.NotContains(t, u.expect(0, "rm", "first").Stderr, "warning")

	// This time it runs, and the room that was kept for deleting is gone.
	testenv.FillDisk(t, disk)
	u.expect(0, "rm", "greedy")
	assert.Contains(t, run("modest", "second"), "written")

	// The room is kept again, for each command that deletes.
	u.expect(0, "stop")
	testenv.FillDisk(t, disk)
	assert.Contains(t, u.expect(0, "prune", "--older-than", "1ms").Stdout, "session second")
}
