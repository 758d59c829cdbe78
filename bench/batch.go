package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

var (
	batchRows   = flag.Int("rows", 1000, "how many rows a batch has")
	concurrency = flag.Int("concurrency", defaults.Concurrency, "how many rows of a batch run at once")
)

const (
	tasksPerRow = 2
	batchChain  = `
tasks:
  - template: {name: summary, user_prompt_default: "Sum this up: {text}"}
  - template: {name: title, user_prompt_default: "Give this a title: {PreviousTask_Result}"}
`
)

// measureBatch times a batch beside the floor: as many empty activities, as many at once.
func measureBatch(ctx context.Context) error {
	if *batchRows < 10 {
		return errors.New("-rows: want at least 10")
	}
	var (
		rate, floorRate, ratio harness.Samples
		memory                 batchMemory
	)
	for range *rounds {
		requests, marks := *batchRows*tasksPerRow, make(chan struct{}, 2)
		model := modeltest.Instant(func(n int) modeltest.Reply {
			if n == requests/10 || n == requests*9/10 {
				marks <- struct{}{}
			}
			return modeltest.Text("A dormouse sleeps for half of the year.")
		})
		err := withRig(ctx, model, func(r *rig) error {
			batch, err := r.timeBatch(ctx, marks, &memory)
			if err != nil {
				return err
			}
			floor, err := r.timeEmptyActivities(ctx, requests)
			rate, floorRate = append(rate, float64(*batchRows)/batch.Seconds()), append(floorRate, float64(*batchRows)/floor.Seconds())
			ratio = append(ratio, float64(batch)/float64(floor))
			return err
		})
		if err != nil {
			return err
		}
	}
	floorRate.Report(fmt.Sprintf("pairs of empty activities, %d at once (the floor)", *concurrency), "/s", 0)
	rate.Report(fmt.Sprintf("rows of two tasks, in a batch of %d", *batchRows), "/s", 0)
	ratio.Report("a batch's time, against the floor", "x", 1.5)
	for i, when := range []string{"a tenth", "nine tenths"} {
		memory[i].serve.Report("serve, "+when+" of the way", "MB", 0)
		memory[i].command.Report("the command, "+when+" of the way", "MB", 0)
	}
	return nil
}

// batchMemory is what each process holds early in a batch, and late.
type batchMemory [2]struct{ serve, command harness.Samples }

// timeBatch runs the command to its end, and reads memory at each mark.
func (r *rig) timeBatch(ctx context.Context, marks <-chan struct{}, memory *batchMemory) (time.Duration, error) {
	command, err := r.batchCommand(ctx)
	if err != nil {
		return 0, err
	}
	var stderr bytes.Buffer
	command.Stderr = &stderr
	began := time.Now()
	if err := command.Start(); err != nil {
		return 0, err
	}
	defer func() { _ = command.Process.Kill() }() // As a rule it has ended.
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for mark := 0; ; mark++ {
		select {
		case <-marks:
			serve, serveErr := residentMB(r.Engine)
			own, ownErr := harness.ResidentMB(command.Process.Pid)
			if err := errors.Join(serveErr, ownErr); err != nil {
				return 0, err
			}
			memory[mark].serve, memory[mark].command = append(memory[mark].serve, serve), append(memory[mark].command, own)
		case err := <-ended:
			if err != nil {
				return 0, fmt.Errorf("chain run: %w\n%s", err, &stderr)
			}
			if mark < len(memory) {
				return 0, errors.New("the batch ended before its memory was read: raise -rows")
			}
			return time.Since(began), nil
		}
	}
}

// batchCommand writes the chain and its rows, and returns the command that runs them.
func (r *rig) batchCommand(ctx context.Context) (*exec.Cmd, error) {
	var rows []byte
	for row := range *batchRows {
		rows = fmt.Appendf(rows, "{\"text\": \"%d %s\"}\n", row, strings.Repeat("word ", 200))
	}
	binary, err := testenv.Build()
	err = errors.Join(err,
		os.WriteFile(filepath.Join(r.Env.Home(), "rows.jsonl"), rows, 0o600),
		os.WriteFile(filepath.Join(r.Env.Home(), "chain.yaml"), []byte(batchChain), 0o600))
	command := exec.CommandContext(ctx, binary, "chain", "run", "chain.yaml",
		"--each", "rows.jsonl", "--out", "out.jsonl", "--concurrency", strconv.Itoa(*concurrency))
	command.Env, command.Dir = r.Env, r.Env.Home()
	return command, err
}

// timeEmptyActivities shares them out among as many workflows as a batch has rows under way.
func (r *rig) timeEmptyActivities(ctx context.Context, count int) (time.Duration, error) {
	w := worker.New(r.Temporal, "floor", worker.Options{})
	w.RegisterWorkflow(floorLane)
	w.RegisterActivity(emptyActivity)
	if err := w.Start(); err != nil {
		return 0, err
	}
	defer w.Stop()

	began := time.Now()
	var runs []client.WorkflowRun
	for lane := range *concurrency {
		run, err := r.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: "floor"}, floorLane, (count+lane) / *concurrency)
		if err != nil {
			return 0, err
		}
		runs = append(runs, run)
	}
	for _, run := range runs {
		if err := run.Get(ctx, nil); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
}

func emptyActivity(context.Context) error { return nil }

func floorLane(ctx workflow.Context, left int) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
	for ; left > 0; left-- {
		if workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return workflow.NewContinueAsNewError(ctx, floorLane, left)
		}
		if err := workflow.ExecuteActivity(ctx, emptyActivity).Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}
