package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
)

const (
	movingAgentName = "nomad"
	// countingCell says when it began, how many such cells the variables have seen, and where it ran.
	countingCell = `import os, time
began, count = time.time_ns(), globals().get("count", 0) + 1
await runtime.wait(reason=f"{began} {count} {os.getcwd().split('/')[-3]}")`
	longCell = `open("running", "w").close()
time.sleep(3600)`
	// failoverLimit turns an agent that never goes on into an error.
	failoverLimit = 3 * time.Minute
)

// movingAgent is an agent on the three workers of deploy/cluster, whose host keeps dying.
type movingAgent struct {
	cluster *testenv.Cluster
	agents  *starter.Client
	store   store.Store
	// long makes the model's next cell one that does not end.
	long atomic.Bool
	// host and count are what the last counting cell said.
	host  string
	count int
}

// measureFailover times from the death of a host, with its worker, kernels and folder, to the first line
// of its agent's next cell, which must be on another host and have the agent's variables.
func measureFailover(ctx context.Context) error {
	return withMovingAgent(ctx, func(n *movingAgent) error {
		turn, err := n.agents.Start(ctx, movingAgentName, api.TurnInput{Prompt: "Count.", MaxSteps: 10_000})
		if err != nil {
			return err
		}
		if _, err := n.nextCount(ctx, turn); err != nil {
			return err
		}
		for _, kind := range []struct {
			what    string
			midCell bool
		}{
			{"a host's death in mid-cell, to the next cell", true},
			{"its death just before a wake, to the next cell", false},
		} {
			var delays harness.Samples
			for range *rounds {
				delay, err := n.timeFailover(ctx, kind.midCell)
				if err != nil {
					return err
				}
				delays = append(delays, delay.Seconds())
			}
			delays.Report(kind.what, "s", 15)
		}
		return nil
	})
}

func withMovingAgent(ctx context.Context, measure func(*movingAgent) error) (err error) {
	n := new(movingAgent)
	model := modeltest.Instant(func(int) modeltest.Reply {
		if n.long.Swap(false) {
			return modeltest.Code(longCell)
		}
		return modeltest.Code(countingCell)
	})
	defer model.Close()
	binary, err := testenv.Build()
	if err != nil {
		return err
	}
	n.cluster, err = testenv.PrepareCluster()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.cluster.Close()) }()
	n.cluster.Env = n.cluster.Env.With("CLUSTER_BINARY="+binary, "DORMOUSE_MODEL=openai/instant", "OPENAI_BASE_URL="+model.URL)
	if err := n.cluster.Do("start"); err != nil {
		return err
	}
	temporal, err := client.DialContext(ctx, client.Options{HostPort: n.cluster.Address, Logger: testenv.Silent})
	if err != nil {
		return err
	}
	defer temporal.Close()
	n.store, err = mongo.Open(ctx, n.cluster.Store)
	if err != nil {
		return err
	}
	defer n.store.Close()
	n.agents = starter.New(temporal, n.store, starter.Options{})
	return measure(n)
}

// timeFailover leaves the agent asleep on another host, and a new worker in the place of the dead one.
func (n *movingAgent) timeFailover(ctx context.Context, midCell bool) (_ time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, failoverLimit)
	defer cancel()
	var turn *starter.Turn
	if midCell {
		turn, err = n.startLongCell(ctx)
		if err != nil {
			return 0, err
		}
	}
	dead, died := n.host, time.Now()
	if err := n.destroyHost(ctx); err != nil {
		return 0, err
	}
	if !midCell {
		turn, err = n.agents.Wake(ctx, movingAgentName, api.Wake{})
		if err != nil {
			return 0, err
		}
	}
	began, err := n.nextCount(ctx, turn)
	if err != nil {
		return 0, err
	}
	if n.host == dead {
		return 0, fmt.Errorf("the cell ran on %s, which should be dead", dead)
	}
	return began.Sub(died), n.cluster.Do("start", dead)
}

func (n *movingAgent) startLongCell(ctx context.Context) (*starter.Turn, error) {
	row, err := n.store.Session(ctx, movingAgentName)
	if err != nil {
		return nil, err
	}
	n.long.Store(true)
	turn, err := n.agents.Wake(ctx, movingAgentName, api.Wake{})
	if err != nil {
		return nil, err
	}
	return turn, harness.Until(ctx, func() (bool, error) {
		_, err := os.Stat(filepath.Join(n.cluster.Folder(n.host), "workspaces", row.ID, "running"))
		return err == nil, nil
	})
}

func (n *movingAgent) destroyHost(ctx context.Context) error {
	if err := n.cluster.Do("kill", n.host); err != nil {
		return err
	}
	bench, err := kernel.New(kernel.Config{Dir: n.cluster.Folder(n.host)})
	if err != nil {
		return err
	}
	return errors.Join(bench.Shutdown(ctx), bench.Close(), os.RemoveAll(n.cluster.Folder(n.host)))
}

// nextCount returns when the turn's next counting cell began, once the snapshot has that cell.
func (n *movingAgent) nextCount(ctx context.Context, turn *starter.Turn) (time.Time, error) {
	following, stop := context.WithCancel(ctx)
	defer stop()
	var result store.ToolResult
	var seq int64
	_, err := turn.Follow(following, func(update starter.Update) {
		if update.Event == nil || following.Err() != nil {
			return
		}
		if body, ok := update.Event.Body.(store.ToolResult); ok && body.Status != store.ResultUnknown {
			result, seq = body, update.Event.Seq
			stop()
		}
	})
	if result.Wait == nil {
		return time.Time{}, errors.Join(err, fmt.Errorf("the cell did not wait: %s", result.Content))
	}
	var nanos int64
	want := n.count + 1
	if _, err := fmt.Sscan(result.Wait.Reason, &nanos, &n.count, &n.host); err != nil {
		return time.Time{}, fmt.Errorf("read %q: %w", result.Wait.Reason, err)
	}
	if n.count != want {
		return time.Time{}, fmt.Errorf("the variables were lost: the count is %d, not %d", n.count, want)
	}
	return time.Unix(0, nanos), harness.Until(ctx, func() (bool, error) {
		snapshot, err := n.store.Snapshot(ctx, movingAgentName)
		if errors.Is(err, store.ErrNotFound) {
			return false, nil
		}
		return snapshot.Variables.Seq >= seq, err
	})
}
