package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestDataFrameOutlivesEveryProcess(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	const describe = "await local.send(f'{df.memory_usage().sum() // 10**6} {pd.util.hash_pandas_object(df).sum()} {os.getpid()}')\n"
	model := modeltest.New(t, modeltest.Script(
		modeltest.Code("import os, numpy as np, pandas as pd\n"+
			"df = pd.DataFrame(np.random.default_rng().random((1_250_000, 10)))\n"+describe+"await runtime.wait()"),
		modeltest.Code(describe+"df.iloc[0, 0] = 0.0"), ends))
	e := testenv.Serve(t, testenv.Options{Env: []string{
		"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL, "DORMOUSE_PYTHON=" + python, "DORMOUSE_CELL_BUDGET=2m",
	}})
	u := user{t, e.Env, "alice"}
	u.sleep()
	bench, err := kernel.New(kernel.Config{Dir: e.DataDir})
	require.NoError(t, err)
	defer bench.Close()
	until(t, "the kernel has hibernated", func() bool {
		bound, _ := filepath.Glob(filepath.Join(e.DataDir, "kernels", "live", "*", "workspace"))
		return len(bound) == 0
	})

	e.Kill()
	require.NoError(t, bench.Shutdown(t.Context()))
	require.NoError(t, e.Restart())
	u.expect(0, "wake", u.session)
	u.expect(0, "follow", u.session)

	said := u.show().values("speech", "text")
	require.Len(t, said, 2)
	before, after := strings.Fields(said[0].(string)), strings.Fields(said[1].(string))
	assert.Equal(t, "100", before[0])
	assert.Equal(t, before[:2], after[:2], "the same frame")
	assert.NotEqual(t, before[2], after[2], "in another process")
	assert.Equal(t, []any{"yielded", "completed"}, u.show().values("tool_result", "status"))
	assert.NotContains(t, model.Await(t, 3).Last().Content, "Note:")
}

func TestLongCellOutlivesItsEngine(t *testing.T) {
	for name, end := range map[string]func(*testenv.Engine) error{
		"kill -9": func(e *testenv.Engine) error { e.Kill(); return nil },
		"SIGTERM": (*testenv.Engine).Stop,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := modeltest.New(t, modeltest.Script(modeltest.Code("import os, time\nopen('log', 'a').write('ran;')\n"+
				"while not os.path.exists('gate'): time.sleep(0.01)\nawait local.send(open('log').read())"), ends))
			e := testenv.Serve(t, testenv.Options{Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}})
			u := user{t, e.Env, "alice"}
			u.expect(0, "run", "--session", u.session, "--detach", "--cell-budget", "10m", "go")
			var logs []string
			until(t, "the cell has started", func() bool {
				logs, _ = filepath.Glob(filepath.Join(e.DataDir, "workspaces", "*", "log"))
				return len(logs) > 0
			})

			require.NoError(t, end(e))
			require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(logs[0]), "gate"), nil, 0o600))
			require.NoError(t, e.Restart())

			assert.Equal(t, "ran;\n", u.expect(0, "follow", u.session).Stdout)
			assert.Equal(t, []any{"completed"}, u.show().values("tool_result", "status"))
		})
	}
}
