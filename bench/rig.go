package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/modeltest"
	"github.com/dormouse/dormouse/internal/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// rig is `dormouse serve` on a new data folder, and a client of it.
type rig struct {
	*testenv.Engine
	temporal client.Client
	agents   *starter.Client
	store    store.Store
}

// withRig runs measure on a rig whose model is the given one.
func withRig(ctx context.Context, model *modeltest.Server, measure func(*rig) error, args ...string) error {
	defer model.Close()
	engine, err := testenv.StartEngine(testenv.Options{
		Args: append([]string{"--model", "openai/instant"}, args...),
		Env:  []string{"OPENAI_BASE_URL=" + model.URL},
	})
	if err != nil {
		return err
	}
	defer engine.Close()
	options := client.Options{HostPort: engine.Address, Logger: testenv.Silent}
	options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{} // As serve's own worker does.
	temporal, err := client.DialContext(ctx, options)
	if err != nil {
		return err
	}
	defer temporal.Close()
	db, err := sqlite.Open(ctx, filepath.Join(engine.DataDir, "store.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	return measure(&rig{engine, temporal, starter.New(temporal, db, starter.Options{}), db})
}

// turn runs one turn to its end, which must have the status.
func (r *rig) turn(ctx context.Context, session string, in api.TurnInput, status api.Status) error {
	turn, err := r.agents.Start(ctx, session, in)
	if err != nil {
		return err
	}
	result, err := turn.Result(ctx)
	if err == nil && result.Status != status {
		return fmt.Errorf("the turn ended as %s, not %s", result.Status, status)
	}
	return err
}

// residentMB is the memory of the engine's process, which is also the worker's.
func residentMB(engine *testenv.Engine) (float64, error) { return processMB(engine.Process.PID()) }

func processMB(pid int) (float64, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return 0, fmt.Errorf("ps: %w", err)
	}
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kibibytes * 1024 / 1e6, err
}

// pythons counts the processes of the data folder's kernels, as the system sees them.
func (r *rig) pythons() (int, error) {
	out, err := exec.Command("ps", "-e", "-ww", "-o", "args=").Output()
	if err != nil {
		return 0, fmt.Errorf("ps: %w", err)
	}
	return strings.Count(string(out), filepath.Join(r.DataDir, "kernels", "live")), nil
}

// until waits for something that must happen.
func until(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (r *rig) untilNoPython(ctx context.Context) error {
	return until(ctx, func() (bool, error) {
		count, err := r.pythons()
		return count == 0, err
	})
}
