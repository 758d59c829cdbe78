package e2e_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const listenToken = "a-token-for-the-tests"

// post sends a request with an Idempotency-Key to the address in a process's ready line.
func post(t *testing.T, server *testenv.Process, path, body string) (status int, answer string) {
	t.Helper()
	ready, _ := server.Output()
	_, url, _ := strings.Cut(strings.TrimSpace(ready), "HTTP API at ")
	require.True(t, strings.HasPrefix(url, "http://127.0.0.1:"), ready)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + listenToken}, "Idempotency-Key": {"k"}}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

// lateWakes counts the firings of a schedule of every second that fell due from one time to another,
// and woke the session only after that.
func lateWakes(t *testing.T, address, id string, from, to time.Time) (late int) {
	t.Helper()
	temporal, err := client.Dial(client.Options{HostPort: address, Logger: testenv.Silent})
	require.NoError(t, err)
	defer temporal.Close()
	until(t, "the schedule is back in step", func() bool {
		description, err := temporal.ScheduleClient().GetHandle(t.Context(), id).Describe(t.Context())
		return err == nil && slices.ContainsFunc(description.Info.RecentActions, func(a client.ScheduleActionResult) bool { return a.ScheduleTime.After(to) })
	})
	for due := from.UTC().Truncate(time.Second); due.Before(to); due = due.Add(time.Second) {
		var result api.WakeResult
		err := temporal.GetWorkflow(t.Context(), "wake/"+id+"-"+due.Format(time.RFC3339), "").Get(t.Context(), &result)
		if err != nil {
			require.ErrorAs(t, err, new(*serviceerror.NotFound))
		} else if !result.Skipped && result.WokeAt.After(to) {
			late++
		}
	}
	return late
}

func TestListenAndScheduleRefuseBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := user{t, testenv.NewEnv(t), ""}
	short := filepath.Join(u.env.Home(), "token")
	require.NoError(t, os.WriteFile(short, []byte("short\n"), 0o600))
	for want, args := range map[string][]string{
		"openssl rand":     {"serve", "--listen", "0"},
		"fewer than 16":    {"worker", "--listen", "0", "--listen-token-file", short},
		"want a port":      {"serve", "--listen", "localhost"},
		"no model is set":  {"schedule", "add", "s", "--every", "1h"},
		"no profile":       {"schedule", "add", "s", "--every", "1h", "--agent", "nobody"},
		"from 1s to 365d":  {"schedule", "add", "s", "--every", "10ms"},
		"an IANA name":     {"schedule", "add", "s", "--cron", "@daily", "--tz", "Berlin"},
		"no schedule's id": {"schedule", "rm", "s"},
	} {
		assert.Contains(t, u.expect(2, args...).Stderr, want)
	}
	assert.JSONEq(t, "[]", u.expect(0, "schedule", "ls", "--json").Stdout)
	assert.NoDirExists(t, u.env.DataDir())
}

func TestAfterAKillAKeyStillCountsAndAScheduleWakesOnce(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if strings.Contains(r.Last().Content, "show your variables") {
			return modeltest.Code("import os; print(dict(os.environ))")
		}
		return ends
	})
	e := testenv.Serve(t, testenv.Options{
		Args: []string{"--listen", "0"},
		Env:  []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL, "DORMOUSE_LISTEN_TOKEN=" + listenToken, "TZ=Asia/Tokyo"},
	})
	alice, watcher := user{t, e.Env, "alice"}, user{t, e.Env, "watcher"}
	for _, body := range []string{`{"model": "nowhere/x"}`, `{"agent": "nobody"}`, `{"budget": {"usd": 1}}`} {
		status, answer := post(t, e.Process, "/v1/sessions/alice/turns", body)
		assert.Equal(t, http.StatusBadRequest, status, answer)
	}
	const prompt = `{"prompt": "show your variables", "nudge": false}`
	status, first := post(t, e.Process, "/v1/sessions/alice/turns", prompt)
	require.Equal(t, http.StatusAccepted, status, first)
	variables := model.Await(t, 2).Last().Content
	until(t, "the turn ends", func() bool { return alice.show().Status == "completed" })
	assert.Contains(t, variables, "PATH")
	assert.NotContains(t, variables+e.Process.String(), listenToken)

	assert.Contains(t, watcher.expect(0, "schedule", "add", "digest", "--cron", "0 9 29 2 *").Stdout, "Asia/Tokyo")
	began := time.Now()
	added := parse[object](t, watcher.expect(0, "schedule", "add", "watcher", "--every", "1s", "tick", "--json").Stdout)
	e.Kill()
	down := time.Now()
	assert.Contains(t, watcher.expect(1, "schedule", "ls").Stderr, "no engine is running")
	time.Sleep(time.Until(down.Add(4 * time.Second))) // This is the downtime.
	up := time.Now()
	require.NoError(t, e.Restart())

	assert.Equal(t, 1, lateWakes(t, e.Address, added["id"].(string), began, up))
	assert.Contains(t, model.Await(t, 3).Last().Content, "tick")

	assert.Regexp(t, `digest +0 9 29 2 \* +Asia/Tokyo .*-02-29 09:00:00 JST.*\n.*watcher +every 1s`, watcher.expect(0, "schedule", "ls").Stdout)
	assert.Contains(t, watcher.expect(0, "schedule", "rm", "watcher").Stdout, added["id"])
	assert.Len(t, parse[[]object](t, watcher.expect(0, "schedule", "ls", "--json").Stdout), 1)

	worker := alice.start("worker", "--address", e.Address, "--listen", "0")
	worker.WaitReady(t)
	for _, server := range []*testenv.Process{e.Process, worker} {
		_, again := post(t, server, "/v1/sessions/alice/turns", prompt)
		assert.Equal(t, first, again)
	}
	assert.Len(t, alice.show().values("user_message", "text"), 1)
	until(t, "rm sees that the worker is the engine's own", func() bool { return testenv.Run(t, alice.env, "rm", "alice").Code == 0 })
}
