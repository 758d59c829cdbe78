package agent_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
)

func (r *rig) give(funcs ...tools.Tool) {
	box, err := toolbox.New(toolbox.Config{Funcs: funcs})
	require.NoError(r, err)
	r.Cleanup(box.Close)
	r.Toolbox = box
}

func (r *rig) hostCalls() (statuses []store.CallStatus) {
	for _, call := range bodies[store.HostCall](r) {
		statuses = append(statuses, call.Status)
	}
	return statuses
}

func TestToolWhoseWorkerStopsIsCalledAgainOnlyIfItMayBe(t *testing.T) {
	tests := map[string]struct {
		repeatable bool
		calls      int64
		seen       string
		status     store.CallStatus
	}{
		"with effects": {calls: 1, seen: "UNKNOWN", status: store.CallUnknown},
		"repeatable":   {repeatable: true, calls: 2, seen: "'paid'", status: store.CallCompleted},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells("await tools.pay()")...)
			first, stopWorker := context.WithCancel(r.ctx)
			var calls atomic.Int64
			pay := tools.Func("pay", "Pays.", func(ctx context.Context, _ struct{}) (string, error) {
				if calls.Add(1) == 1 {
					stopWorker()
					<-ctx.Done()
					return "", ctx.Err()
				}
				return "paid", nil
			})
			pay.Repeatable = test.repeatable
			r.give(pay)
			_, in := r.generate()
			_, _ = r.RunCell(first, r.run, in) // It may or may not get as far as the result.

			assert.Contains(t, r.runCell(in).Observation, test.seen)
			assert.Equal(t, test.calls, calls.Load())
			assert.Equal(t, []store.CallStatus{test.status}, r.hostCalls())
		})
	}
}

func TestCallsOfACellThatIsLostAreToldAndStand(t *testing.T) {
	r := newRig(t, cells("import os\nawait tools.pay(); await runtime.spawn('help'); os._exit(1)")...)
	r.give(tools.Func("pay", "Pays.", func(context.Context, struct{}) (string, error) { return "paid", nil }))
	seen := r.step()
	children, err := r.FollowUps.Children(r.ctx, "s")
	require.NoError(t, err)
	require.Len(t, children, 1)
	assert.Contains(t, seen, "outcome UNKNOWN")
	assert.Contains(t, seen, "\n- tools.pay {}: completed, and returned \"paid\"\n- runtime.spawn: started as "+children[0].ID)
}

func TestConditionKeepsItsVariablesFromKernelToKernel(t *testing.T) {
	r := newRig(t, cells("import threading\nlock, seen = threading.Thread(target=threading.Event().wait, daemon=True), []\nlock.start()\n"+
		"await runtime.wait(until=lambda: seen.append(1) or len(seen) == 3)", "len(seen)")...)
	_, in := r.generate()
	check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
	var news []string
	for check.Number = range 3 {
		r.killKernel()
		checked, err := r.Check(r.ctx, r.run, check)
		require.NoError(t, err)
		news = append(news, checked.WakeText)
	}
	assert.Equal(t, []string{"", "", "returned: True"}, news)

	r.killKernel()
	seen := r.step()
	assert.True(t, strings.HasPrefix(seen, "3\n"), seen)
	assert.Contains(t, seen, "lock", "what the first check's restore lost is still told")
}

// unsaved is a store as a kill just ahead of each snapshot would leave it.
type unsaved struct{ store.Store }

func (unsaved) SaveSnapshot(context.Context, store.Fence, store.Snapshot, [][]byte) error { return nil }

func TestConditionThatNoSnapshotHasIsNotReplacedByAnEarlierOne(t *testing.T) {
	r := newRig(t, cells(`await runtime.wait(until=lambda: "earlier")`, "await runtime.wait(until=lambda: False)")...)
	r.step()
	r.Store = unsaved{r.Store}
	_, in := r.generate()
	check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
	r.killKernel()

	checked, err := r.Check(r.ctx, r.run, check)
	require.NoError(t, err)
	assert.Contains(t, checked.WakeText, "could not be checked")
}
