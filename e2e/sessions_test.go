package e2e_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestWakeStartsASessionThatIsNotRunning(t *testing.T) {
	t.Parallel()
	u := newUser(t, says("up"), ends, says("up again"), ends)
	assert.Contains(t, u.expect(0, "wake", u.session, "rise").Stderr, "there was no session "+u.session)
	assert.Equal(t, "up\n", u.expect(0, "follow", u.session).Stdout)

	assert.NotContains(t, u.expect(0, "wake", u.session, "once more").Stderr, "there was no session")
	assert.Equal(t, "up again\n", u.expect(0, "follow", u.session).Stdout, "only the latest turn")
	assert.Equal(t, []any{"rise", "once more"}, u.show().values("user_message", "text"))
}

func TestWakeInterruptEndsTheModelCall(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		u := newUserOf(t, modeltest.Sequence(hangs, says("changed course"), ends))
		run := u.start("run", "--session", u.session, "go")
		run.WaitFor(t, "Let me")
		u.expect(0, "wake", u.session, "--interrupt", "stop that")

		result := run.Wait(t)
		assert.Zero(t, result.Code, result)
		assert.Equal(t, "changed course\n", result.Stdout)
		assert.Regexp(t, `(?s)discarded.*stop that`, result.Stderr)
	})
}

func TestShowJSONHasTheDocumentedKeys(t *testing.T) {
	t.Parallel()
	first := says("hello")
	first.Reasoning, first.Content = "Greet.", "Greeting."
	u := newUser(t, first, modeltest.Reply{Content: "done", NoUsage: true})
	u.expect(0, "run", "--session", u.session, "go")
	assert.Subset(t, parse[object](t, u.expect(0, "show", u.session, "--json").Stdout), object{"session": u.session, "status": "completed"})

	shown := u.show()
	for _, event := range shown.Events {
		assert.NotEmpty(t, event["id"])
		at, err := time.Parse(time.RFC3339, event["at"].(string))
		require.NoError(t, err)
		assert.Equal(t, time.UTC, at.Location())
	}
	for eventType, keys := range map[string][]string{
		"user_message":   {"text"},
		"model_response": {"content", "reasoning", "tool_calls"},
		"request_usage":  {"purpose", "step", "request_sha256", "message_count", "response_event_id", "route", "usage_reported", "usage"},
		"tool_result":    {"call_id", "response_event_id", "execution_id", "content", "status"},
		"speech":         {"id", "text", "status", "reason"},
	} {
		i := slices.IndexFunc(shown.Events, func(event object) bool { return event["type"] == eventType })
		require.GreaterOrEqual(t, i, 0, eventType)
		for _, key := range keys {
			assert.Contains(t, shown.Events[i], key)
		}
	}
	assert.Equal(t, []any{true, false}, shown.values("request_usage", "usage_reported"))
	assert.Nil(t, shown.values("request_usage", "usage")[1])
}

func TestLsAndShowSayWhatASleeperWaitsFor(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	u.sleep()
	assert.Regexp(t, `(?m)^`+u.session+` +yielded +1 .* the build \(until woken\)$`, u.expect(0, "ls").Stdout)
	assert.Regexp(t, `(?s)prompt > go.*runtime\.wait.*Yielded: the build`, u.expect(0, "show", u.session).Stdout)

	rows := parse[[]object](t, u.expect(0, "ls", "--json").Stdout)
	i := slices.IndexFunc(rows, func(row object) bool { return row["session"] == u.session })
	require.GreaterOrEqual(t, i, 0)
	assert.Subset(t, rows[i], object{"status": "yielded", "step": 1.0, "reason": "the build"})
}

func TestTerminatedTurnShowsAsCancelled(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, says("back"), ends)
	u.sleep()
	require.NoError(t, engineClient(t, shared.engine.Address).TerminateWorkflow(t.Context(), u.session, "", "by hand"))

	assert.Equal(t, "cancelled", u.show().Status)
	until(t, "ls agrees", func() bool { // Temporal's list of open workflows may lag.
		_, row, _ := strings.Cut(u.expect(0, "ls").Stdout, "\n"+u.session)
		return strings.Fields(row)[0] == "cancelled"
	})
	assert.Contains(t, u.expect(1, "follow", u.session).Stderr, "terminated")
	assert.Equal(t, "back\n", u.expect(0, "run", "--session", u.session, "again").Stdout)
}

func TestLookingStartsNothing(t *testing.T) {
	t.Parallel()
	u := user{t, testenv.NewEnv(t).With(standInModel(t, sleeps)...), "alice"}
	assert.JSONEq(t, "[]", u.expect(0, "ls", "--json").Stdout)
	assert.Contains(t, u.expect(0, "ls").Stderr, "no sessions yet")
	for _, command := range []string{"show", "follow", "cancel", "rm"} {
		assert.Equal(t, "dormouse: there is no session alice: `dormouse ls` lists them\n", u.expect(2, command, "alice").Stderr)
	}
	assert.NoDirExists(t, u.env.DataDir())

	u.sleep()
	u.expect(0, "stop")
	for _, args := range [][]string{{"ls"}, {"show", "alice"}} {
		result := u.expect(0, args...)
		assert.Regexp(t, `alice +yielded`, result.Stdout)
		assert.Contains(t, result.Stderr, "no engine is running")
	}
	assert.Contains(t, u.expect(0, "stop").Stdout, "no engine is running")
}

func TestCtrlCOnFollowOnlyStopsWatching(t *testing.T) {
	t.Parallel()
	u := newUser(t, hangs)
	u.expect(0, "run", "--session", u.session, "--detach", "go")
	follow := u.start("follow", u.session)
	follow.WaitFor(t, "Let me")
	follow.Signal(t, os.Interrupt)

	result := follow.Wait(t)
	assert.Contains(t, result.Stderr, "its turn goes on")
	assert.NotContains(t, result.Stderr, "discarded")
	assert.Equal(t, "running", u.show().Status)
	assert.Equal(t, "cancelled "+u.session+"\n", u.expect(0, "cancel", u.session).Stdout)
}

func TestCancelEndsASleepAndKeepsTheSession(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, says("back"), ends)
	u.sleep()
	assert.Equal(t, "cancelled "+u.session+"\n", u.expect(0, "cancel", u.session).Stdout)
	assert.Equal(t, "cancelled", u.show().Status)

	assert.Equal(t, "back\n", u.expect(0, "run", "--session", u.session, "again").Stdout)
	assert.Equal(t, u.session+" has no turn to cancel: its status is completed\n", u.expect(0, "cancel", u.session).Stdout)
}

func TestRmLeavesNoWorkspaceKernelOrTranscript(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Code("import os, json\nopen('kept.txt', 'w').close()\n"+
		"await local.send(json.dumps({'PID': os.getpid(), 'Dir': os.getcwd()}))\nawait runtime.wait()"))
	u.sleep()
	kernel := parse[struct {
		PID int
		Dir string
	}](t, u.show().values("speech", "text")[0].(string))
	require.DirExists(t, kernel.Dir)
	require.NoError(t, syscall.Kill(kernel.PID, 0))

	assert.Equal(t, "removed "+u.session+"\n", u.expect(0, "rm", u.session).Stdout)
	assert.NoDirExists(t, kernel.Dir)
	until(t, "the kernel is gone", func() bool { return syscall.Kill(kernel.PID, 0) != nil })
	u.expect(2, "show", u.session)

	u.sleep()
	assert.Len(t, u.show().values("user_message", "text"), 1, "the name starts afresh")
}

func TestShellCompletesSessionNames(t *testing.T) {
	t.Parallel()
	u := newUser(t, ends)
	u.expect(0, "run", "--session", u.session, "go")
	typed := u.session[:len(u.session)-1]
	for _, args := range [][]string{{"show"}, {"wake"}, {"follow"}, {"cancel"}, {"rm"}, {"run", "--session"}, {"run", "hi", "-s"}, {"chat", "--session"}} {
		assert.Equal(t, u.session+"\tcompleted\n:4\n", u.expect(0, slices.Concat([]string{"__complete"}, args, []string{typed})...).Stdout, args)
	}
	assert.Equal(t, ":4\n", u.expect(0, "__complete", "wake", u.session, typed).Stdout, "a wake's text is no session")
}

func TestMistypedModelDoesNotCostASleeperItsTurn(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	u.sleep()
	for _, args := range [][]string{{"wake", u.session}, {"run", "--session", u.session, "hi"}} {
		assert.Contains(t, u.expect(2, append(args, "--model", "opnai/gpt-4o")...).Stderr, "opnai")
		assert.Equal(t, "yielded", u.show().Status)
	}
}
