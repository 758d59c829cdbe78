package workflows_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.temporal.io/api/history/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// host is one of a rig's workers in a cluster. The chaos test has those that are killed and paused.
type host struct {
	*worker.Worker
	dir string
}

// cluster replaces the rig's worker with a first host.
func (r *rig) cluster(s store.Store) *host {
	r.worker.Stop()
	r.config.Cluster, r.config.Drain = true, 100*time.Millisecond
	first := r.join(r.dir, s)
	r.worker = first.Worker
	return first
}

func (r *rig) join(dir string, s store.Store) *host {
	config := r.config
	config.DataDir = dir
	w, err := worker.New(temporal, s, config, r.options...)
	require.NoError(r, err)
	require.NoError(r, w.Start())
	r.Cleanup(func() {
		w.Stop()
		bench, err := kernel.New(kernel.Config{Dir: dir})
		require.NoError(r, err)
		assert.NoError(r, bench.Shutdown(context.Background()))
		assert.NoError(r, bench.Close())
	})
	return &host{w, dir}
}

func (r *rig) hostsOfCells() (hosts []string) {
	for _, result := range bodies[store.ToolResult](r) {
		hosts = append(hosts, kernel.HostOf(result.Kernel))
	}
	return hosts
}

func TestCellsFollowTheirKernelAndMoveWhenItsHostStops(t *testing.T) {
	r := scripted(t,
		Code("import os; n = 1; open('note', 'w').write('kept'); await runtime.wait(reason='one')"),
		Code("n += 1", "n += 1", "await runtime.wait(reason='two')"),
		Code("n, open('note').read()"),
	)
	first := r.cluster(r.store)
	turn := r.prompt()
	r.asleep(turn, "one")
	r.join(t.TempDir(), r.store)
	r.wake(api.Wake{})
	r.asleep(turn, "two")

	first.Stop()
	r.wake(api.Wake{})
	r.completes(turn)
	assert.Contains(t, r.observation(5), "(3, 'kept')")
	hosts := r.hostsOfCells()
	assert.Equal(t, []string{hosts[0], hosts[0], hosts[0]}, hosts[1:4])
	assert.NotEqual(t, hosts[0], hosts[4])
}

func TestCellThatOutlastsItsWorkerWaitsForTheNextOnItsHost(t *testing.T) {
	r := scripted(t, Code("import os, time\nopen('began', 'a').write('x')\nwhile not os.path.exists('go'): time.sleep(0.01)\n'ended'"))
	spans := tracetest.NewSpanRecorder()
	r.options = append(r.options, worker.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	first := r.cluster(r.store)
	turn := r.start(api.TurnInput{Prompt: "go", CellBudget: api.Duration(time.Hour)})
	r.eventually("the cell runs", func() bool { _, err := os.Stat(r.file("began")); return err == nil })
	r.join(t.TempDir(), r.store)
	first.Stop()
	r.eventually("the other host has declined it", func() bool {
		for _, event := range r.history("") {
			if event.GetActivityTaskFailedEventAttributes().GetFailure().GetApplicationFailureInfo().GetType() == wire.ErrorElsewhere {
				return true
			}
		}
		return false
	})

	require.NoError(t, os.WriteFile(r.file("go"), nil, 0o600))
	r.join(first.dir, r.store)
	r.completes(turn)
	assert.Equal(t, []store.ResultStatus{store.ResultCompleted}, r.statuses())
	attempts := slices.DeleteFunc(spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != "execute_tool python" })
	assert.Len(t, attempts, 2, "the worker that let go and the one that collected have a span, and the host that declined has none")
	r.record("-hosts", &history.History{Events: r.history("")})
}

// pausing holds up its host just after the ledger has named its kernel, and its lease with it.
type pausing struct {
	store.Store
	stalled atomic.Bool
	resume  chan struct{}
}

func (s *pausing) BeginExecution(ctx context.Context, fence store.Fence, e store.Execution) (store.Execution, error) {
	e, err := s.Store.BeginExecution(ctx, fence, e)
	if s.stalled.CompareAndSwap(false, true) {
		<-s.resume
	}
	return e, err
}

func (s *pausing) RenewLease(ctx context.Context, lease store.Lease) error {
	if s.stalled.Load() {
		<-s.resume
	}
	return s.Store.RenewLease(ctx, lease)
}

func TestHostThatWasPausedCannotRunItsStaleCell(t *testing.T) {
	r := scripted(t, Code("open('ran', 'w')"))
	paused := &pausing{Store: r.store, resume: make(chan struct{})}
	first := r.cluster(paused)
	r.prompt()
	r.eventually("the host stalls", paused.stalled.Load)
	r.eventually("its lease runs out", func() bool {
		leases, _ := r.store.Leases(r.ctx)
		return len(leases) == 1 && leases[0].Left < 0
	})

	// What another host does when it finds the lease run out.
	row, err := r.store.Session(r.ctx, r.name)
	require.NoError(t, err)
	events, err := r.store.Events(r.ctx, r.name, 1, 1)
	require.NoError(t, err)
	id := events[0].ID + ".0"
	lost := store.ToolResult{CallID: "call_1", ExecutionID: id, Status: store.ResultUnknown, Kernel: row.Kernel, Content: "UNKNOWN"}
	_, err = r.store.Append(r.ctx, store.Commit{
		Fence: store.Fence{Session: r.name, Run: row.Owner, Head: row.Head}, Op: id, CloseExecution: id,
		Events: []store.Event{{ID: "lost", At: time.Now(), Body: lost}},
	})
	require.NoError(t, err)

	close(paused.resume)
	r.rests(2)
	assert.NoFileExists(t, filepath.Join(first.dir, "workspaces", row.ID, "ran"))
	assert.Equal(t, []store.ResultStatus{store.ResultUnknown}, r.statuses())
}
