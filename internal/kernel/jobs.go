package kernel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/store"
)

// DefaultMaxJobTime is the default of [Config.MaxJobTime].
const DefaultMaxJobTime = 24 * time.Hour

// Jobs are the processes that cells have left running, as an outcome finds them. python/jobs.py is the other side.
//
// A job keeps its kernel from hibernating, from giving way and from ending as idle. It does so until an outcome that
// has its end is acknowledged, or until [Kernel.Release].
type Jobs struct {
	Running []store.Job
	// Ended were running in an earlier outcome. Each later one has them again, until one is acknowledged.
	Ended []store.Job
	// Brief began and ended within the cell, or are what it waits for and had ended before.
	Brief []store.Job
	// Seen has the pids of the Ended whose exit status a cell has asked for itself.
	Seen map[int]bool
	// Printed is what jobs have written to the kernel's own output. Only a check in which one has ended takes it from
	// the next cell.
	Printed string
}

// MaxJobTime is how long a job may run.
func (w *Workbench) MaxJobTime() time.Duration { return w.config.MaxJobTime }

// AwaitJob returns once a job of the kernel has ended, or at once if it has none or is gone. It does not attach.
func (w *Workbench) AwaitJob(ctx context.Context, kernelID string) error {
	if err := checkName("kernel", kernelID); err != nil {
		return err
	}
	if err := w.kernel(kernelID).confirm(ctx, request{Op: "watch"}); err != nil && !errors.Is(err, ErrGone) {
		return fmt.Errorf("watch the jobs of kernel %s: %w", kernelID, err)
	}
	return nil
}

// CheckJobs is [Kernel.Check] for a wait with no condition. It calls nothing, and its outcome has the jobs.
func (k *Kernel) CheckJobs(ctx context.Context, id, afterCell string, budget time.Duration, handler CallHandler) (Outcome, error) {
	req := checkRequest(id, afterCell, budget)
	req.JobsOnly = true
	return k.outcome(ctx, req, handler)
}

// Release is an [Kernel.Ack] of the kernel's last cell, which also lets the kernel end while jobs run, and them with it.
// A later cell takes that back.
func (k *Kernel) Release(ctx context.Context, cellID string) error {
	return k.tell(ctx, request{Op: "ack", Cell: cellID, Release: true})
}

type wireJobs struct {
	Running []wireJob `json:"running"`
	Ended   []wireJob `json:"ended"`
	Brief   []wireJob `json:"brief"`
	Printed excerpt   `json:"printed"`
}

type wireJob struct {
	store.Job
	Began     float64 `json:"began"` // Unix seconds
	Collected bool    `json:"collected"`
}

func (w wireJobs) decode() Jobs {
	jobs := Jobs{Running: decodeJobs(w.Running), Ended: decodeJobs(w.Ended), Brief: decodeJobs(w.Brief), Printed: w.Printed.String()}
	if len(w.Ended) > 0 {
		jobs.Seen = map[int]bool{}
	}
	for _, job := range w.Ended {
		jobs.Seen[job.PID] = job.Collected
	}
	return jobs
}

func decodeJobs(wire []wireJob) (jobs []store.Job) {
	for _, w := range wire {
		job := w.Job
		job.Began = time.UnixMilli(int64(w.Began * 1000)).UTC()
		job.Command = printable(job.Command)
		job.Output = printable(job.Output)
		jobs = append(jobs, job)
	}
	return jobs
}
