package kernel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

// A recorder is a handler that gives every call the same reply, and notes the calls.
type recorder struct {
	reply   string
	refusal string
	calls   []string // each its method, a space and its arguments
}

func (r *recorder) handle(_ context.Context, call kernel.Call) (json.RawMessage, error) {
	r.calls = append(r.calls, call.Method+" "+string(call.Args))
	if r.refusal != "" {
		return nil, &kernel.CallError{Message: r.refusal}
	}
	return json.RawMessage(r.reply), nil
}

func (s *session) runAt(t testing.TB, r *recorder, code string) kernel.Outcome {
	t.Helper()
	c := cell(code)
	outcome, err := s.Run(t.Context(), c, r.handle)
	require.NoError(t, err)
	require.NoError(t, s.Ack(t.Context(), c.ID))
	return outcome
}

func lastLine(text string) string {
	return text[strings.LastIndexByte(text, '\n')+1:]
}

func TestCallsReachTheWorkerAndTheirRepliesTheCell(t *testing.T) {
	t.Parallel()
	s := start(t)
	const handle, result = `{"handle": "h1"}`, `runtime.result {"handle":"h1"}`
	for _, c := range []struct{ code, call, reply, output string }{
		{
			"await tools.crm.lookup(7, 'é', self=None, name=[1.5])",
			`tools.call {"name":"crm.lookup","args":[7,"é"],"kwargs":{"self":null,"name":[1.5]}}`,
			`{"value": {"error": 12345678901234567890}}`, "{'error': 12345678901234567890}",
		},
		{"print(await tools.now())", `tools.call {"name":"now","args":[],"kwargs":{}}`, `{"value": null}`, "None\n"},
		{
			"h = await tools['my-server']['a-b']()\nh, h.id, h == 'h1'",
			`tools.call {"name":"my-server.a-b","args":[],"kwargs":{}}`, handle, "(Handle('h1'), 'h1', True)",
		},
		{"import tools as t\nawait t.help()", "tools.describe {}", `"a()\nb()"`, "a()\nb()"},
		{
			"class Model:\n    model_json_schema = lambda: {'type': 'object'}\n" +
				"await runtime.spawn('go', budget={'usd': 1}, result_schema=Model)",
			`runtime.spawn {"prompt":"go","agent":null,"system":null,"model":null,"max_steps":null,` +
				`"budget":{"usd":1},"result_schema":{"type":"object"},"schema_of_class":true}`,
			handle, "Handle('h1')",
		},
		{"await runtime.chain('sum', name='x')", `runtime.chain {"name":"sum","vars":{"name":"x"}}`, handle, "Handle('h1')"},
		{"r = await runtime.result(h)\nr.output, r['output']", result, `{"value": {"output": 3}}`, "(3, 3)"},
		{"await local.send('hi');", `local.send {"text":"hi"}`, `{"id": "h1"}`, ""},
		{"await runtime.result({'id': 'h1'})", result, `{"value": {"by": "ann"}}`, "{'by': 'ann'}"},
		{"try: await runtime.result('h1')\nexcept runtime.Pending as p: print(p)", result, `{"pending": "asleep"}`, "asleep\n"},
		{"await runtime.search('gout')", `runtime.search {"query":"gout","limit":10}`, `[{"step": 1}]`, "[{'step': 1}]"},
	} {
		r := &recorder{reply: c.reply}
		outcome := s.runAt(t, r, c.code)
		assert.Equal(t, kernel.Completed, outcome.Status, "%s: %+v", c.code, outcome)
		assert.Equal(t, []string{c.call}, r.calls, c.code)
		assert.Equal(t, c.output, outcome.Output, c.code)
		assert.Empty(t, outcome.Notes, c.code)
	}

	r := &recorder{reply: `{"value": 1}`}
	outcome := s.runAt(t, r, "import asyncio\nawait asyncio.gather(tools.a(), tools.b(), asyncio.to_thread(asyncio.run, tools.c()))")
	assert.Equal(t, "[1, 1, 1]", outcome.Output, outcome.Error)

	r = &recorder{reply: fmt.Sprintf(`{"value": "%s"}`, strings.Repeat("<", 2<<20))}
	assert.Equal(t, "2097152", s.runAt(t, r, "len(await tools.a('\\0' * 43_000))").Output)
}

func TestAFailedCallRaisesInTheCellAndSparesTheKernel(t *testing.T) {
	t.Parallel()
	s := start(t)
	const retry = "for _ in range(3):\n    try: await tools.pay()\n    except Exception as e: last = e\nraise last"
	for _, c := range []struct {
		name     string
		recorder recorder
		calls    int
		error    string
	}{
		{"an error", recorder{reply: `{"error": "no funds"}`}, 3, "tools.Error: no funds"},
		{"an unknown end", recorder{reply: `{"unknown": "the worker died"}`}, 1, "tools.Unknown: the worker died"},
		{"a refusal", recorder{refusal: "no such tool"}, 3, "RuntimeError: no such tool"},
		{"a reply that Python cannot parse", recorder{reply: `{"value": `}, 3, "json.decoder.JSONDecodeError: "},
	} {
		outcome := s.runAt(t, &c.recorder, retry)
		assert.Equal(t, kernel.Raised, outcome.Status, c.name)
		assert.True(t, strings.HasPrefix(lastLine(outcome.Error), c.error), "%s: %s", c.name, outcome.Error)
		assert.Len(t, c.recorder.calls, c.calls, c.name)
	}

	r := &recorder{reply: `{"value": 1}`}
	assert.Contains(t, s.runAt(t, r, "while True: await tools.a()").Error, "a cell may make 1000 calls")
	assert.Len(t, r.calls, 1000)
	assert.Equal(t, "1", s.runAt(t, r, "await tools.a()").Output)
}

func TestValuesGoAsJSONOrNameWhatCannot(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
import collections, dataclasses, datetime as dt, decimal, enum, pathlib, uuid
class Color(enum.Enum): RED = 'red'
@dataclasses.dataclass
class Point: x: int; color: Color
loop = []; loop.append(loop)
wide = [0]
for _ in range(60): wide = [wide, wide]`)
	requireJSON(t, s, map[string]string{
		"Point(1, Color.RED)":                                                             `{"x":1,"color":"red"}`,
		"{'b', 'c', 'a'}, range(2), collections.deque([1])":                               `[["a","b","c"],[0,1],[1]]`,
		"dt.datetime(2026, 3, 1, 9, 30, tzinfo=dt.timezone.utc), dt.timedelta(minutes=1)": `["2026-03-01T09:30:00+00:00",60.0]`,
		"decimal.Decimal('12.50'), decimal.Decimal(10**20)":                               `[12.50,100000000000000000000]`,
		"pathlib.Path('a/b'), uuid.UUID(int=1)":                                           `["a/b","00000000-0000-0000-0000-000000000001"]`,
		"{1: True, None: 0, Color.RED: 2, dt.date(2026, 3, 1): 3}":                        `{"1":true,"null":0,"red":2,"2026-03-01":3}`,
	})
	requireRefused(t, s, map[string]string{
		"tools.a.b(rows=[{'x': float('nan')}])":   "ValueError: tools.a.b: rows[0]['x'] is nan",
		"tools.a(1, decimal.Decimal('Infinity'))": "ValueError: tools.a: argument 2 is inf",
		"tools.a(Point(object(), 1))":             "TypeError: tools.a: argument 1['x'] is of type object",
		"tools.a(b'x')":                           "base64",
		"tools.a(tools.b())":                      "await it first",
		"tools.a(x={(1, 2): 3})":                  "x has the key (1, 2)",
		"tools.a(x={1: 1, '1': 2})":               "x has two keys that read '1'",
		`tools.a(x='\ud800')`:                     "x has a lone surrogate",
		"tools.a(x=10**5000)":                     "x is an int of over",
		"tools.a(loop)":                           "holds itself",
		"tools.a(wide)":                           "the limit is 262144",
		"tools.a('é' * 131_072)":                  "the limit is 262144",
		"runtime.finish('x' * 131_071)":           "131073 bytes of JSON, and the limit is 131072",
		"runtime.chain('c', when=object())":       "runtime.chain: vars['when'] is of type object",
		"runtime.spawn(None)":                     "prompt must be a str",
		"runtime.spawn('p', result_schema=Point)": "or a Pydantic class",
		"runtime.result(7)":                       "7 is not a handle",
		"runtime.search('q', '3')":                "limit must be an int",
		"tools._a()":                              "AttributeError",
		"list(tools)":                             "not iterable",
	})
}

func TestScienceValuesGoAsJSON(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, `
import datetime, numpy as np, pydantic
class Order(pydantic.BaseModel):
    day: datetime.date = pydantic.Field(alias='Day')`)
	requireJSON(t, s, map[string]string{
		"Order(Day='2026-03-01')":                                                           `{"Day":"2026-03-01"}`,
		"np.int64(1), np.float32(.5), np.True_, np.str_('')":                                `[1,0.5,true,""]`,
		"np.eye(2, dtype=int), np.array(3), {np.int8(1): 2}":                                `[[[1,0],[0,1]],3,{"1":2}]`,
		"np.datetime64('2026-03-01'), np.array([0], 'M8[ns]'), np.timedelta64(10**9, 'ns')": `["2026-03-01",["1970-01-01T00:00:00.000000000"],1.0]`,
	})
	requireRefused(t, s, map[string]string{
		"tools.a(x=np.array([1, np.nan]))": "x[1] is nan",
		"tools.a(x=np.datetime64('NaT'))":  "x is nan",
		"tools.a(np.zeros((1000, 1000)))":  "the limit is 262144",
	})
	r := &recorder{reply: `{"handle": "h1"}`}
	s.runAt(t, r, "await runtime.spawn('go', result_schema=Order)")
	require.Len(t, r.calls, 1)
	assert.Contains(t, r.calls[0], `"required":["Day"]`)
}

func requireJSON(t *testing.T, s *session, values map[string]string) {
	t.Helper()
	for value, want := range values {
		outcome := s.runAt(t, &recorder{}, fmt.Sprintf("await runtime.finish((%s))", value))
		require.Equal(t, want, string(outcome.Value), "%s: %s", value, outcome.Error)
	}
}

func requireRefused(t *testing.T, s *session, calls map[string]string) {
	t.Helper()
	for call, want := range calls {
		r := &recorder{}
		require.Contains(t, lastLine(s.runAt(t, r, "await "+call).Error), want, call)
		require.Empty(t, r.calls, call)
	}
}

func TestFinishEndsTheCellOnceTheWorkerAccepts(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, c := range []struct {
		name, code    string
		status        kernel.Status
		output, value string
		calls         int
	}{
		{
			"past a bare except", "try: await runtime.finish({'n': 1})\nexcept: print('caught')\nfinally: print('tidy')\nprint('on')",
			kernel.Finished, "tidy\n", `{"n":1}`, 1,
		},
		{"with nothing", "import asyncio\nasyncio.run(runtime.finish(None))", kernel.Finished, "", "null", 1},
		{"the first counts", "try: await runtime.finish(1)\nfinally: await runtime.finish(2)", kernel.Finished, "", "1", 1},
		{"before a wait", "try: await runtime.finish(1)\nfinally: await runtime.wait()", kernel.Finished, "", "1", 1},
		{"not after a wait", "try: await runtime.wait()\nfinally: await runtime.finish(2)", kernel.Yielded, "", "", 0},
		{"not from a thread", "await asyncio.to_thread(asyncio.run, runtime.finish(1))", kernel.Raised, "", "", 0},
	} {
		r := &recorder{}
		outcome := s.runAt(t, r, c.code)
		assert.Equal(t, c.status, outcome.Status, c.name)
		assert.Equal(t, c.output, outcome.Output, c.name)
		assert.Equal(t, c.value, string(outcome.Value), c.name)
		assert.Len(t, r.calls, c.calls, c.name)
	}

	outcome := s.runAt(t, &recorder{refusal: "n must be a number"}, "try: await runtime.finish({})\nexcept ValueError as e: print(e)")
	assert.Equal(t, kernel.Completed, outcome.Status)
	assert.Equal(t, "n must be a number\n", outcome.Output)
	assert.Empty(t, outcome.Value)
}

func TestCellThatIsStoppedDuringACallKeepsItsVariables(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, call := range []string{"tools.slow()", "runtime.finish(1)"} {
		c := cell("x = 1\nawait " + call)
		s.detachAtCall(t, c)
		outcome, err := s.Interrupt(t.Context(), c.ID, s.handle)
		require.NoError(t, err)
		assert.Equal(t, kernel.Interrupted, outcome.Status)
		assert.Empty(t, outcome.Value)
		assert.Equal(t, "1", s.runCell(t, kernel.Cell{ID: call, Code: "x", Budget: time.Minute}).Output)
	}
}

func TestBudgetStandsStillDuringAnInstallAndThenRunsOn(t *testing.T) {
	t.Parallel()
	s := start(t)
	// A busy machine may spend a short budget outside the install, so it gets a longer one.
	for budget := 250 * time.Millisecond; budget < 20*time.Second; budget *= 2 {
		c := cell("await runtime.install('jam==1')\nprint('installed')\nwhile True: pass")
		c.Budget = budget
		outcome, err := s.Run(t.Context(), c, func(context.Context, kernel.Call) (json.RawMessage, error) {
			<-time.After(2 * budget)
			return json.RawMessage(`{"value": {"jam": "1"}}`), nil
		})
		require.NoError(t, err)
		require.NoError(t, s.Ack(t.Context(), c.ID))
		require.Equal(t, kernel.OverBudget, outcome.Status)
		if strings.Contains(outcome.Output, "installed") {
			return
		}
	}
	t.Error("the install used up every budget")
}

func TestCallsAreExplainedToTheModel(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, call := range []string{
		"tools.crm.lookup()", "tools.help()", "runtime.spawn('p')", "runtime.chain('c')",
		"runtime.result('h')", "runtime.search('q')", "runtime.finish(1)",
	} {
		name, _, _ := strings.Cut(call, "(")
		note := fmt.Sprintf("%[1]s(...) was never awaited, so it did nothing. Write: await %[1]s(...)", name)
		assert.Equal(t, []string{note}, s.run(t, "kept = ["+call+"]").Notes)
	}
	for topic, want := range map[string]string{
		"runtime": "runtime.spawn(prompt", "runtime.wait": "`until` is a function", "local": "local.send(text)",
		"tools": "await tools.help()", "tools.crm.lookup": "await tools.help()",
	} {
		text := s.eval(t, "help("+topic+")")
		assert.Contains(t, text, want)
		assert.NotContains(t, text, "__")
		assert.Less(t, len(text), 1200, text)
	}
}

func TestToolsAndTheirResultsSurviveASnapshot(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.runAt(t, &recorder{reply: `{"handle": "h1", "value": {"output": 3}}`}, `
import tools as box
from tools import Error
lookup, spawn = tools.crm.lookup, runtime.spawn
handle, result = await lookup(), await runtime.result('h1')
errors = [tools.Error('a'), tools.Unknown('b'), runtime.Pending('c')]
tools = ['my own']`)
	s, notes := s.restoreElsewhere(t)
	assert.Empty(t, notes)

	r := &recorder{reply: `{"error": "no"}`}
	outcome := s.runAt(t, r, `
try: await lookup()
except Error: print(tools, handle.id, result.output, errors, spawn == runtime.spawn, Error is box.Error)`)
	assert.Equal(t, "['my own'] h1 3 [Error('a'), Unknown('b'), Pending('c')] True True\n", outcome.Output, outcome.Error)
	assert.Empty(t, outcome.Notes)
	assert.Contains(t, s.run(t, "await tools.crm.lookup()").Notes, "Your variable `tools` hides the built-in one. `del tools` brings that back.")

	s.eval(t, "import tools\nopen('tools.py', 'w').write('mine = 1')")
	assert.Equal(t, "1", s.eval(t, "import tools\ntools.mine"))
}
