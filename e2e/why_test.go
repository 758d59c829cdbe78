package e2e_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// awaits returns the document of why, once that says that the session waits for this.
func (u user) awaits(kind string) (why object) {
	u.t.Helper()
	until(u.t, u.session+" waits for: "+kind, func() bool {
		result := testenv.Run(u.t, u.env, "why", u.session, "--json") // It fails until a turn has started.
		if result.Code == 0 {
			why = parse[object](u.t, result.Stdout)
		}
		return why["waiting_for"] == kind
	})
	return why
}

func TestWhyFollowsASessionThroughItsWaits(t *testing.T) {
	t.Parallel()
	limited := modeltest.Refusal(http.StatusTooManyRequests, "slow down")
	limited.Header = http.Header{"Retry-After": {"120"}}
	replies := []modeltest.Reply{
		hangs, modeltest.Code("import time; time.sleep(25)"), sleeps,
		modeltest.Code(`await runtime.wait(3600, "lunch")`), modeltest.Code("await runtime.wait(3600, until=lambda: False, every=600)"), limited,
	}
	var requests atomic.Int32 // A script would repeat the reply that is interrupted.
	u := newUserOf(t, func(modeltest.Request) modeltest.Reply { return replies[min(int(requests.Add(1)), len(replies))-1] })
	assert.Contains(t, u.expect(2, "why", u.session).Stderr, "there is no session")

	run := u.start("run", "--session", u.session, "go")
	run.WaitFor(t, hangs.Content)
	u.awaits("model")
	u.expect(0, "wake", u.session, "--interrupt")
	u.awaits("cell")
	u.expect(0, "wake", u.session, "--interrupt")
	u.awaits("wake")
	assert.Regexp(t, "^"+u.session+" is asleep \\(the build\\).*`dormouse wake .*\\.\n$", u.expect(0, "why", u.session).Stdout)
	u.expect(0, "wake", u.session)
	assert.Contains(t, u.awaits("timer")["why"], "(lunch) until its timer fires at 2")
	u.expect(0, "wake", u.session)
	assert.Equal(t, "10m0s", u.awaits("condition")["every"])
	u.expect(0, "wake", u.session)

	why := u.awaits("provider")
	assert.Contains(t, why["why"], "HTTP 429: slow down")
	retry, err := time.Parse(time.RFC3339, why["failure"].(object)["retry_at"].(string))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(2*time.Minute), retry, time.Minute)
	run.WaitFor(t, "waits to retry at")

	u.expect(0, "cancel", u.session)
	assert.Equal(t, 1, strings.Count(run.Wait(t).Stderr, "waits to retry at"))
	assert.Contains(t, u.awaits("resume")["why"], "was cancelled")
}

func TestWhySeesThatNoWorkerPolls(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	u.env = u.env.With("DORMOUSE_ADDRESS="+shared.engine.Address, "DORMOUSE_TASK_QUEUE="+u.session, "DORMOUSE_DATA_DIR="+testenv.NewEnv(t).DataDir())
	advice := "`dormouse worker --address " + shared.engine.Address + " --task-queue " + u.session + "`"

	run := u.start("run", "--session", u.session, "go")
	assert.Contains(t, u.awaits("worker")["why"], advice)
	run.WaitFor(t, "no worker polls")

	worker := u.start("worker")
	u.awaits("wake")
	for _, args := range [][]string{{"rm", u.session}, {"prune", "--older-than", "1ms"}} {
		assert.Contains(t, u.with("DORMOUSE_ADDRESS=").expect(2, args...).Stderr, "name that Temporal with --address")
	}
	worker.Kill() // Temporal goes on listing it as a poller.
	assert.Contains(t, u.expect(0, "why", u.session).Stdout, "no worker polls task queue "+u.session)
	u.expect(0, "rm", u.session)
	run.Wait(t)
}

func TestLsSaysThatASessionWaitsForItsJob(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Code(`await runtime.wait(until=workspace.start("sleep 600"), reason="the build")`))
	u.sleep()
	assert.Regexp(t, `(?m)^`+u.session+` .* the build \(until its job ends\)$`, u.expect(0, "ls").Stdout)
	u.expect(0, "cancel", u.session)
}
