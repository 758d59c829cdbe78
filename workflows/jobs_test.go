package workflows_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/lease"
	"github.com/dormouse/dormouse/internal/kernel"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// gatedJob runs until the workspace has a file named gate, and makes one named ended.
const gatedJob = `job = workspace.start("until [ -e gate ]; do sleep 0.02; done; echo built; touch ended")` + "\n"

const gatedJobEnded = "Your process `until [ -e gate ]; do sleep 0.02; done; echo built; touch ended` has ended with exit status 0. Its output ends:\nbuilt"

func (r *rig) endGatedJob() {
	require.NoError(r, os.WriteFile(r.file("gate"), nil, 0o600))
	r.eventually("the job has ended", func() bool { _, err := os.Stat(r.file("ended")); return err == nil })
}

// hibernation returns a function that ends the first cell's kernel if nothing keeps it, and reports whether it is gone.
func (r *rig) hibernation() func() bool {
	bench, err := kernel.New(kernel.Config{Dir: r.dir})
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, bench.Close()) })
	id := bodies[store.ToolResult](r)[0].Kernel
	return func() bool { return bench.Hibernate(r.ctx) == nil && !bench.Lives(id) }
}

func TestJobEndsWithItsTurn(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"cancel":    func(r *rig) { require.NoError(r, temporal.CancelWorkflow(r.ctx, r.name, "")) },
		"terminate": (*rig).terminate,
		"remove":    func(r *rig) { require.NoError(r, r.client.Remove(r.ctx, r.name)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, Code(gatedJob+`await runtime.wait(reason="build", until=job)`))
			r.asleep(r.prompt(), "build")
			hibernates := r.hibernation()
			require.False(t, hibernates())
			end(r)
			r.eventually("the kernel has ended", hibernates)
		})
	}
}

func TestJobsAreWatchedOnInANewRun(t *testing.T) {
	const count = 16
	r := scripted(t, Code(fmt.Sprintf(`
import os
gates = [str(n) for n in range(%d)]
for gate in gates: os.mkfifo(gate)
await runtime.wait(reason="all", until=[workspace.start(["cat", gate]) for gate in gates])`, count)))
	turn := r.prompt()
	r.asleep(turn, "all")
	for n := range count {
		require.NoError(t, os.WriteFile(r.file(fmt.Sprint(n)), nil, 0o600))
		r.eventually("its end is recorded", func() bool { return len(bodies[store.Jobs](r)) == n+2 })
	}
	assert.Equal(t, 2, r.completes(turn).Steps)
	assert.Equal(t, count, strings.Count(r.lastHeard(), "has ended with exit status 0"))
	runs := r.runs(turn)
	assert.Greater(t, len(runs), 1)
	r.record("-first", &history.History{Events: runs[0]})
}

func TestJobOfALostHostEndsTheWait(t *testing.T) {
	r := scripted(t, Code(gatedJob+`await runtime.wait(reason="build", until=job)`), Code("job.lost"))
	first := r.cluster(r.store)
	turn := r.prompt()
	r.asleep(turn, "build")
	r.join(t.TempDir(), r.store)
	first.Stop()
	host := kernel.HostOf(bodies[store.ToolResult](r)[0].Kernel)
	require.NoError(t, r.store.RenewLease(r.ctx, store.Lease{Host: lease.Queue(r.name, host), Queue: r.name, Left: -time.Second}))

	r.completes(turn)
	assert.Contains(t, r.lastHeard(), "These child processes were running, and no longer are: `until [ -e gate ]")
	assert.Contains(t, r.observation(2), "\nTrue")
}

func TestJobThatEndsWithNoWorkerWakesOnce(t *testing.T) {
	r := scripted(t, Code(gatedJob+`await runtime.wait(3600, "build", until=job)`), Code("job.returncode"))
	turn := r.prompt()
	r.asleep(turn, "build")
	why, err := r.client.Why(r.ctx, r.name)
	require.NoError(t, err)
	assert.Equal(t, starter.AwaitsJob, why.WaitingFor)
	assert.Len(t, why.Jobs, 1)

	r.worker.Stop()
	r.endGatedJob()
	r.startWorker()
	assert.Equal(t, 3, r.completes(turn).Steps)
	assert.Equal(t, []string{"go", gatedJobEnded}, r.heard())
	assert.Contains(t, r.observation(2), "\n0")
}

func TestSessionStaysWithItsJobOnAHostThatRestarts(t *testing.T) {
	r := scripted(t,
		Code(gatedJob+`await runtime.wait(reason="one")`),
		Code(`await runtime.wait(reason="two", until=job)`),
	)
	first := r.cluster(r.store)
	turn := r.prompt()
	r.asleep(turn, "one")
	r.join(t.TempDir(), r.store)
	first.Stop()
	r.wake(api.Wake{})
	r.eventually("the model has asked for the next cell", func() bool { return len(bodies[store.ModelResponse](r)) == 2 })

	r.join(first.dir, r.store)
	r.asleep(turn, "two")
	r.endGatedJob()
	r.completes(turn)
	assert.Equal(t, gatedJobEnded, r.lastHeard())
}

func TestJobThatEndsDuringAWaitForAVerdictFreesItsKernel(t *testing.T) {
	r := newRig(t, Script(Code(gatedJob+`await local.send("May I?")`)), profile(worker.Agent{Review: delivery.Policy{Person: true}}))
	turn := r.start(api.TurnInput{Prompt: "go", ResultSchema: `{"type": "string"}`})
	r.eventually("the turn sleeps", func() bool { state, _ := turn.State(r.ctx); return state.Status == api.StatusYielded })
	hibernates := r.hibernation()
	require.False(t, hibernates())

	r.endGatedJob()
	r.eventually("the kernel has hibernated", hibernates)
	assert.Len(t, bodies[store.Jobs](r)[1].Ended, 1)
	assert.Len(t, bodies[store.ModelResponse](r), 2, "the model sleeps on")
}
