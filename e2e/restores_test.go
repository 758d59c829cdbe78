package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

func TestValuesAndSettingsOutliveTwoKills(t *testing.T) {
	t.Parallel()
	const report = `
await local.send(repr([str(error), open('log').read(), cents, keyed[nan], hash('order-17'), round(decimal.Decimal('0.125'), 2), json.dumps(1)]))
`
	const sleep = "await runtime.wait()"
	model := modeltest.New(t, modeltest.Script(modeltest.Code(`
import decimal, json
class Declined(Exception):
    def __init__(self, order):
        with open('log', 'a') as log: log.write('once')
        super().__init__(f'order {order}')
class Cents(dict):
    def __setitem__(self, key, value): super().__setitem__(key, value * 100)
error, cents, nan = Declined(17), Cents(), float('nan')
cents['a'], keyed = 2, {nan: 1}
decimal.getcontext().rounding = decimal.ROUND_HALF_UP
json.dumps = lambda _: 'mine'`+report+sleep), modeltest.Code(report+sleep), modeltest.Code(report), ends))
	e := testenv.Serve(t, testenv.Options{Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}})
	u := user{t, e.Env, "alice"}
	bench, err := kernel.New(kernel.Config{Dir: e.DataDir})
	require.NoError(t, err)
	defer bench.Close()

	u.sleep()
	for cells := 1; cells <= 2; cells++ {
		until(t, "the agent sleeps", func() bool {
			shown := u.show()
			return shown.Status == "yielded" && len(shown.values("tool_result", "status")) == cells
		})
		e.Kill()
		require.NoError(t, bench.Shutdown(t.Context()))
		require.NoError(t, e.Restart())
		u.expect(0, "wake", u.session)
	}
	u.expect(0, "follow", u.session)

	said := u.show().values("speech", "text")
	require.Len(t, said, 3)
	assert.Regexp(t, `^\['order 17', 'once', \{'a': 200\}, 1, -?\d+, Decimal\('0.13'\), 'mine'\]$`, said[0])
	assert.Equal(t, []any{said[0], said[0], said[0]}, said)
	assert.NotContains(t, model.Await(t, 4).Last().Content, "Note:")
}

func TestEveryDigitReachesTheParentAndTheCaller(t *testing.T) {
	t.Parallel()
	const exact = `{"n":12345678901234567.89,"id":123456789012345678901234567890}`
	child := modeltest.Script(modeltest.Code("from decimal import Decimal\n" +
		"await runtime.finish({'n': Decimal('12345678901234567.89'), 'id': 123456789012345678901234567890})"))
	parent := modeltest.Script(
		modeltest.Code("handle = await runtime.spawn('add up')\nawait runtime.wait()"),
		modeltest.Code("await runtime.finish((await runtime.result(handle)).output)"))
	u := newUserOf(t, func(req modeltest.Request) modeltest.Reply {
		if slices.ContainsFunc(req.Messages, func(m llm.Message) bool { return m.Role == llm.RoleUser && strings.Contains(m.Content, "delegate") }) {
			return parent(req)
		}
		return child(req)
	})
	schema := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(schema, []byte(`{"properties": {"n": {"type": "number", "multipleOf": 0.01}}}`), 0o600))

	assert.Equal(t, exact+"\n", u.expect(0, "run", "--session", u.session, "--result-schema", schema, "delegate").Stdout)
	for _, command := range []string{"follow", "show"} {
		printed := u.expect(0, command, u.session, "--json").Stdout
		assert.Contains(t, strings.Join(strings.Fields(printed), ""), `"output":`+exact, command)
	}
}

func TestAnInterruptDoesNotWaitForPicklingCode(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, modeltest.Script(modeltest.Code(`
import time
class Endless:
    def __getstate__(self): open('stuck', 'w').close(); time.sleep(999)
endless = Endless()
await runtime.wait()`), says("felt"), ends))
	e := testenv.Serve(t, testenv.Options{Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}})
	u := user{t, e.Env, "alice"}
	u.expect(0, "run", "--session", u.session, "--detach", "go")
	until(t, "the hook runs", func() bool {
		marks, _ := filepath.Glob(filepath.Join(e.DataDir, "workspaces", "*", "stuck"))
		return len(marks) > 0
	})
	u.expect(0, "wake", u.session, "--interrupt", "stop")
	assert.Equal(t, "felt\n", u.expect(0, "follow", u.session).Stdout)
}
