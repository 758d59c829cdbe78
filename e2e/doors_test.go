package e2e_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/modeltest"
	"github.com/dormouse/dormouse/internal/testenv"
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

func TestAfterAKillAKeyStillHoldsAndAScheduleWakesOnce(t *testing.T) {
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
	status, first := post(t, e.Process, "/v1/sessions/alice/turns", `"show your variables"`)
	require.Equal(t, http.StatusAccepted, status, first)
	variables := model.Await(t, 2).Last().Content
	assert.Contains(t, variables, "PATH")
	assert.NotContains(t, variables+e.Process.String(), listenToken)

	assert.Contains(t, watcher.expect(0, "schedule", "add", "digest", "--cron", "0 9 29 2 *").Stdout, "Asia/Tokyo")
	added := parse[object](t, watcher.expect(0, "schedule", "add", "watcher", "--every", "1s", "tick", "--json").Stdout)
	e.Kill()
	down := time.Now()
	assert.Contains(t, watcher.expect(1, "schedule", "ls").Stderr, "no engine is running")
	time.Sleep(time.Until(down.Add(4 * time.Second))) // This is the downtime.
	up := time.Now()
	require.NoError(t, e.Restart())

	// A firing is for the downtime if it fell due before the engine was back, and began after it fell.
	temporal, err := client.Dial(client.Options{HostPort: e.Address, Logger: testenv.Silent})
	require.NoError(t, err)
	defer temporal.Close()
	var recent []client.ScheduleActionResult
	until(t, "the schedule is back in step", func() bool {
		if description, err := temporal.ScheduleClient().GetHandle(t.Context(), added["id"].(string)).Describe(t.Context()); err == nil {
			recent = description.Info.RecentActions
		}
		return len(recent) > 0 && recent[len(recent)-1].ScheduleTime.After(up)
	})
	late := 0
	for _, action := range recent {
		if action.ScheduleTime.Before(up) && action.ActualTime.After(up) {
			late++
		}
	}
	assert.Equal(t, 1, late, "%+v", recent)
	assert.Contains(t, model.Await(t, 3).Last().Content, "tick")

	assert.Regexp(t, `digest +0 9 29 2 \* +Asia/Tokyo .*-02-29 09:00:00 JST.*\n.*watcher +every 1s`, watcher.expect(0, "schedule", "ls").Stdout)
	assert.Contains(t, watcher.expect(0, "schedule", "rm", "watcher").Stdout, added["id"])
	assert.Len(t, parse[[]object](t, watcher.expect(0, "schedule", "ls", "--json").Stdout), 1)

	worker := alice.start("worker", "--address", e.Address, "--listen", "0")
	worker.WaitReady(t)
	for _, server := range []*testenv.Process{e.Process, worker} {
		_, again := post(t, server, "/v1/sessions/alice/turns", `"show your variables"`)
		assert.Equal(t, first, again)
	}
	assert.Len(t, alice.show().values("user_message", "text"), 1)
}
