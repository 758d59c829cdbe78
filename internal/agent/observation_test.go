package agent_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

const (
	ranLine     = `^\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ · ran [0-9.ms]+\]\n`
	instantLine = `^\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\]\n`
)

func TestObservations(t *testing.T) {
	code := func(code string) modeltest.Call { return modeltest.Code(code).Calls[0] }
	for name, test := range map[string]struct {
		call   modeltest.Call
		budget time.Duration
		python string
		status store.ResultStatus
		want   string
		halts  bool
	}{
		"output and value": {call: code("print('a')\n1 + 1"), status: "completed", want: ranLine + `a\n2$`},
		"an unshown sum":   {call: code("x = 6 * 7"), status: "completed", want: ranLine + `\(executed with no output\)\nNote: x = 42$`},
		"no output":        {call: code("x = 1"), status: "completed", want: ranLine + `\(executed with no output\)$`},
		"raised":           {call: code("print('a')\n1 / 0"), status: "error", want: ranLine + `a\nError: (?s:.*)1 / 0(?s:.*)ZeroDivisionError: division by zero$`},
		"over budget": {
			call: code("print('a')\nwhile True: pass"), budget: time.Second, status: "error",
			want: ranLine + `a\nError: the cell outran its budget of 1s and was stopped$`,
		},
		"too much output": {call: code("print('é' * 100_000)"), status: "completed", want: ranLine + `é+\n\[truncated \d+ bytes\]\né+$`},
		"waited":          {call: code("print('a')\nawait runtime.wait(5, 'why')"), status: "yielded", want: ranLine + `a\nYielded: why$`, halts: true},
		"never awaited":   {call: code("r = local.send('a')"), status: "completed", want: `\nNote: .*await`},
		"could not start": {call: code("1"), python: "/no/python", status: "error", want: instantLine + `Execution failed: .*--python`, halts: true},
		"kernel died": {
			call: code("import os; os._exit(3)"), status: "unknown", halts: true,
			want: instantLine + `Execution outcome UNKNOWN: .+\n.*it may or may not have run.*do not repeat it.*its speech is held.*inspect first`,
		},
		"another tool":  {call: modeltest.Call{Name: "bash", Arguments: "{}"}, status: "error", want: instantLine + `Error: unknown tool "bash"`, halts: true},
		"bad JSON":      {call: modeltest.Call{Name: "python", Arguments: `{"code": `}, status: "error", want: instantLine + `Error: .*not valid JSON`, halts: true},
		"not an object": {call: modeltest.Call{Name: "python", Arguments: `"1"`}, status: "error", want: instantLine + `Error: .*not a JSON object`, halts: true},
		"no code":       {call: modeltest.Call{Name: "python", Arguments: `{"code": 1}`}, status: "error", want: instantLine + "Error: .*lack a string `code`", halts: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, modeltest.Reply{Calls: []modeltest.Call{test.call, code("'later'")}})
			if test.budget > 0 {
				r.budget = test.budget
			}
			r.bench.Python = test.python
			r.restart()

			r.step()
			r.generate() // The stand-in refuses a conversation that is not valid.

			results := bodies[store.ToolResult](r)
			require.Len(t, results, 2)
			assert.Equal(t, test.status, results[0].Status)
			assert.Regexp(t, test.want, results[0].Content)
			if test.halts {
				assert.Equal(t, store.ResultSkipped, results[1].Status)
				assert.Regexp(t, instantLine+`Skipped: \w`, results[1].Content)
			} else {
				assert.Equal(t, "'later'", body(results[1].Content))
			}
		})
	}
}

func TestCallsRunOnceWhateverTheirIDs(t *testing.T) {
	for name, ids := range map[string][]string{"the same": {"a", "a"}, "none": {"", ""}, "one missing": {"a", ""}} {
		t.Run(name, func(t *testing.T) {
			reply := modeltest.Code("open('log', 'a').write('1')", "open('log', 'a').write('2')")
			reply.Calls[0].ID, reply.Calls[1].ID = ids[0], ids[1]
			r := newRig(t, reply, reply)

			r.step()
			r.step()
			r.generate()

			assert.Equal(t, "1212", r.read("log"))
		})
	}
}

func TestCallsPastTheLimitAreSkipped(t *testing.T) {
	r := newRig(t, modeltest.Code(slices.Repeat([]string{"1"}, 34)...))

	r.step()

	results := bodies[store.ToolResult](r)
	require.Len(t, results, 34)
	assert.Equal(t, store.ResultCompleted, results[31].Status)
	assert.Equal(t, "Skipped: a response may make at most 32 calls", body(results[32].Content))
}

func TestInspectTellsOfEarlierCellsAndTheirSpeech(t *testing.T) {
	r := newRig(t,
		modeltest.Code("await local.send('maybe'); import os; os._exit(1)"),
		modeltest.Code("import json; open('seen', 'w').write(json.dumps(await runtime.inspect()))"))

	r.step()
	r.step()

	var seen struct {
		Now        time.Time
		Session    string
		Step       int
		StepsLeft  int `json:"steps_left"`
		Usage      struct{ Requests int }
		Executions []struct {
			Status string
			Speech []struct{ Text, Status string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(r.read("seen")), &seen))
	assert.Equal(t, []any{"s", 2, 7, 2}, []any{seen.Session, seen.Step, seen.StepsLeft, seen.Usage.Requests})
	assert.NotZero(t, seen.Now)
	require.Len(t, seen.Executions, 1)
	assert.Equal(t, "unknown", seen.Executions[0].Status)
	assert.Equal(t, []struct{ Text, Status string }{{"maybe", "held"}}, seen.Executions[0].Speech)
}
