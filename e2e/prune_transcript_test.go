package e2e_test

import (
	"bufio"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestTailHasTheLastStepsWithTheMessagesThatTheyAnswer(t *testing.T) {
	t.Parallel()
	u := newUser(t, says("one"), ends, says("two"), ends)
	u.expect(0, "run", "-s", u.session, "first prompt")
	u.expect(0, "run", "-s", u.session, "second prompt")
	tail := func(steps string) transcript {
		return parse[transcript](t, u.expect(0, "show", u.session, "--tail", steps, "--json").Stdout)
	}

	assert.Equal(t, []any{2.0}, tail("1").values("model_response", "step"))
	assert.Empty(t, tail("1").values("tool_result", "status"))
	assert.Equal(t, []any{"second prompt"}, tail("2").values("user_message", "text"))
	assert.Equal(t, []any{"two"}, tail("3").values("speech", "text"))
	assert.Equal(t, u.show(), tail("4"))
	assert.Equal(t, u.show(), tail("99"))

	text := u.expect(0, "show", u.session, "--tail", "2").Stdout
	assert.Regexp(t, `(?s)leaves out \d+ earlier events.*second prompt.*two`, text)
	assert.NotContains(t, text, "first prompt")
	assert.Contains(t, u.expect(2, "show", u.session, "--tail", "0").Stderr, "above zero")
}

// One watcher serves for every reader, as it takes an engine and many steps.
func TestWatcherGoesOnAsBeforeWhenItsOldTranscriptIsPruned(t *testing.T) {
	t.Parallel()
	const looks = 12
	var steps, summaries atomic.Int32
	var hung atomic.Pointer[modeltest.Request]
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if len(r.Tools) == 0 {
			summaries.Add(1)
			return modeltest.Text("All has been well.")
		}
		switch step := steps.Add(1) - 1; {
		case step == 0, step > looks+3:
			return ends
		case step <= looks:
			return writes(fmt.Sprintf("n = %d\nwrite('a', 'changed')\nwrite('report', f'report {n}')\n"+
				"await local.send(f'look {n}', files=['report'])\nprint('healthy ' * 400)", step))
		case step == looks+1:
			hung.Store(&r)
			return hangs
		case step == looks+2:
			assert.Equal(t, string(hung.Load().Body), string(r.Body), "the request after pruning")
			return sleeps
		}
		return modeltest.Code(`await local.send(f"{n} {(await runtime.search('no such words'))[-1]['type']}")`)
	})
	e := testenv.Serve(t, testenv.Options{
		Env:    []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL},
		Config: "models: {openai/stand-in: {context_window: 6000}}",
	})
	u := user{t, e.Env, "watcher"}
	prune := func(flags ...string) testenv.Result {
		return u.expect(0, append([]string{"prune", "--older-than", "1ms", "--transcripts", "--json"}, flags...)...)
	}
	u.expect(0, "run", "-s", u.session, "--nudge=false", "--dir", files{"a": "1\n"}.write(t), "--file", files{"data": "d"}.write(t)+"/data", "hello")
	assert.Contains(t, prune(u.session).Stderr, "context_window", "it has never been compacted")
	u.expect(0, "run", "-s", u.session, "--max-steps", "99", "--detach", "watch")
	until(t, "the model hangs", func() bool { return hung.Load() != nil })
	e.Kill()

	whole, diff := u.show(), u.expect(0, "diff", u.session).Stdout
	assert.Contains(t, u.expect(0, "prune", "--older-than", "1h", "--transcripts").Stdout, "pruned 0 events")
	planned := parse[object](t, prune("--dry-run").Stdout)["transcripts"].([]any)
	require.Equal(t, whole, u.show())
	require.Equal(t, planned, parse[object](t, prune().Stdout)["transcripts"])
	through := int(planned[0].(object)["pruned_through"].(float64))
	assert.Equal(t, whole.Events[through:], u.show().Events)
	assert.Empty(t, parse[object](t, prune().Stdout)["transcripts"])

	require.NoError(t, e.Restart())
	until(t, "the watcher sleeps", func() bool { return u.show().Status == "yielded" })
	assert.Contains(t, u.expect(0, "show", u.session).Stdout, fmt.Sprintf("up to seq %d, have been pruned", through))
	assert.Equal(t, diff, u.expect(0, "diff", u.session).Stdout)
	assert.Contains(t, u.expect(2, "cp", fmt.Sprint(u.session, ":", whole.values("speech", "id")[0], "/report"), "-").Stderr, "pruned")
	assert.Equal(t, fmt.Sprint("report ", looks), u.expect(0, "cp", fmt.Sprint(u.session, ":", whole.values("speech", "id")[looks-1], "/report"), "-").Stdout)

	stream, err := http.Get(e.ConsoleURL + "/v1/sessions/watcher/events?after=1&types=speech") //nolint:noctx // It is closed below.
	require.NoError(t, err)
	var lines []string
	for scanner := bufio.NewScanner(stream.Body); !slices.Contains(lines, "event: speech") && scanner.Scan(); {
		lines = append(lines, scanner.Text())
	}
	require.NoError(t, stream.Body.Close())
	assert.Contains(t, strings.Join(lines, "\n"), fmt.Sprintf("id: %d\nevent: pruned\ndata: {\"through\":%[1]d}", through))

	assert.Contains(t, u.expect(2, "fork", u.session, "early", "--at", "3").Stderr, "were pruned")
	u.expect(0, "fork", u.session, "fork")
	assert.Equal(t, diff, u.expect(0, "diff", "fork").Stdout)
	assert.Equal(t, "d", u.expect(0, "cp", "fork:data", "-").Stdout)

	u.expect(0, "wake", u.session, "report")
	followed := u.expect(0, "follow", u.session, "--json")
	assert.Contains(t, followed.Stderr, "have been pruned")
	result := parse[struct {
		Said, Warnings []string
		Usage          struct{ Requests int }
	}](t, followed.Stdout)
	assert.Equal(t, fmt.Sprint(looks, " pruned"), result.Said[len(result.Said)-1])
	assert.Contains(t, result.Warnings[0], "first steps were pruned")
	assert.EqualValues(t, steps.Load()-1+summaries.Load(), result.Usage.Requests, "all but the first turn's")

	u.expect(0, "run", "-s", "fork", "--nudge=false", "go on")
	assert.Contains(t, string(model.Requests()[len(model.Requests())-1].Body), "All has been well.")
	exported := u.expect(0, "export", u.session)
	assert.Contains(t, exported.Stdout, "All has been well.")
	assert.Contains(t, exported.Stderr, "which were pruned")
	assert.Contains(t, u.expect(0, "export", "--all").Stderr, "2 whose first steps were pruned")

	archive, restored := filepath.Join(t.TempDir(), "backup"), user{t, testenv.NewEnv(t), u.session}
	u.expect(0, "backup", archive)
	restored.expect(0, "restore", archive)
	assert.Equal(t, u.show(), restored.show())
}

func TestWorkerPrunesTheTranscriptOfASessionThatIsRunning(t *testing.T) {
	t.Parallel()
	var pruned atomic.Bool
	var looks atomic.Int32
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch {
		case len(r.Tools) == 0:
			return modeltest.Text("All has been well.")
		case pruned.Load():
			return modeltest.Code("await runtime.finish(n)")
		}
		looks.Add(1)
		return modeltest.Code("n = globals().get('n', 0) + 1\nprint('healthy ' * 400)")
	})
	e := testenv.Serve(t, testenv.Options{
		Env:    []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL},
		Config: "{transcript_retention: 1ms, models: {openai/stand-in: {context_window: 6000}}}",
	})
	u := user{t, e.Env, "watcher"}
	run := u.start("run", "-s", u.session, "--max-steps", "1000", "--result-schema", `{"type": "integer"}`, "--json", "watch")
	until(t, "the transcript is pruned", func() bool {
		return strings.Contains(testenv.Run(t, u.env, "show", u.session, "--tail", "1", "--json").Stdout, `"pruned_through"`)
	})
	pruned.Store(true)

	ended := run.Wait(t)
	require.Zero(t, ended.Code, ended)
	result := parse[object](t, ended.Stdout)
	assert.EqualValues(t, looks.Load(), result["output"], "each cell ran once")
	assert.EqualValues(t, len(model.Requests()), result["usage"].(object)["requests"])
}
