package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// A job is a process that a cell has left running. The transcript has those that run, and those whose end the model
// has yet to be told of. The event that tells it also drops them, so it hears of each end once. Whether a wait is over
// is read from the transcript too, so every attempt gives the same answer.

// maxToldOutputs is how many jobs' outputs one message shows.
const maxToldOutputs = 10

// jobs is the sum of a transcript's [store.Jobs] events. All that run do so in the kernel of the last cell.
type jobs store.Jobs

func (t *transcript) applyJobs(change store.Jobs) {
	t.jobs = t.jobs.after(change)
	if slices.ContainsFunc(change.Ended, isLost) { // Its host may only have been paused, and the kernel must not come back.
		t.last.Lost = true
	}
}

func (j jobs) after(change store.Jobs) jobs {
	return jobs{Running: change.Running, Ended: slices.Concat(j.Ended, change.Ended), Printed: job.Clip(j.Printed+change.Printed, MaxMessageBytes/8)}
}

// needWatching reports whether a sleeping session has a job to follow, or an end that may wake it.
func (j jobs) needWatching() bool { return len(j.Running)+len(j.Ended) > 0 }

// endWait reports whether what has become of the jobs ends a wait. A session that waits for its children or a verdict has none.
func (j jobs) endWait(sleep *Sleep) bool {
	switch {
	case sleep == nil || len(j.Ended) == 0:
		return false
	case slices.ContainsFunc(j.Ended, func(ended store.Job) bool { return ended.Lost || ended.Overdue }):
		return true
	case sleep.ForJobs:
		return !slices.ContainsFunc(j.Running, func(running store.Job) bool { return running.Awaited })
	case sleep.Every > 0: // What was to make the condition true may never do so now.
		return len(j.Running) == 0 && slices.ContainsFunc(j.Ended, hasFailed)
	}
	return slices.ContainsFunc(j.Ended, func(ended store.Job) bool { return !ended.Terminated })
}

func isLost(j store.Job) bool    { return j.Lost }
func hasFailed(j store.Job) bool { return !j.Terminated && j.ExitStatus != nil && *j.ExitStatus != 0 }

func hasPID(pid int) func(store.Job) bool {
	return func(j store.Job) bool { return j.PID == pid }
}

// lost returns the change that the end of their kernel makes to the jobs.
func (j jobs) lost() store.Jobs {
	change := store.Jobs{Running: []store.Job{}}
	for _, running := range j.Running {
		running.Lost = true
		change.Ended = append(change.Ended, running)
	}
	return change
}

// change returns what an outcome makes of the jobs. The ends that are recorded already are left out.
func (j jobs) change(outcome kernel.Outcome, sameKernel bool) store.Jobs {
	if outcome.Status == kernel.NotStarted {
		return store.Jobs{Running: j.Running}
	}
	found := outcome.Jobs
	change := store.Jobs{Running: []store.Job{}}
	if outcome.Status == kernel.Unknown || !sameKernel {
		change = j.lost()
	} else {
		for _, known := range j.Running {
			if i := slices.IndexFunc(found.Ended, hasPID(known.PID)); i >= 0 {
				change.Ended = append(change.Ended, found.Ended[i])
			} else if !slices.ContainsFunc(found.Running, hasPID(known.PID)) {
				change.Ended = append(change.Ended, known)
			}
		}
	}
	change.Running = append(change.Running, found.Running...)
	change.Ended = append(change.Ended, found.Brief...)
	if len(change.Ended) > 0 {
		change.Printed = found.Printed
	}
	return change
}

func (j jobs) isChangedBy(change store.Jobs) bool {
	return len(change.Ended) > 0 || !slices.EqualFunc(j.Running, change.Running, func(a, b store.Job) bool {
		return a.PID == b.PID && a.Awaited == b.Awaited
	})
}

// observeJobs adds to a cell's observation what its outcome says of the jobs. A cell that waits leaves their ends to
// the wake, which they may bring about at once.
func (s *session) observeJobs(seen *observation, outcome kernel.Outcome) {
	change := s.jobs.change(outcome, seen.kernel == s.last.Kernel)
	change.Ended = slices.DeleteFunc(change.Ended, func(ended store.Job) bool { return outcome.Jobs.Seen[ended.PID] })
	for _, ended := range outcome.Jobs.Ended { // One that is recorded already must still end a wait for it.
		if seen.wait != nil && ended.Awaited && !slices.ContainsFunc(change.Ended, hasPID(ended.PID)) {
			change.Ended = append(change.Ended, ended)
		}
	}
	if seen.wait == nil {
		seen.addNotes(describeEnds(change.Ended, s.bench.MaxJobTime()))
		change.Ended = nil
	}
	if s.jobs.isChangedBy(change) {
		seen.jobs = &change
	}
	seen.watchJobs = s.jobs.after(change).needWatching()
}

// recordJobs commits a change that was found during a wait.
func (s *session) recordJobs(ctx context.Context, change store.Jobs) error {
	if !s.jobs.isChangedBy(change) {
		return nil
	}
	return s.record(ctx, store.Event{ID: job.DerivedID("job", s.row.ID, fmt.Sprint(s.head)), At: s.Now(), Body: change})
}

// kernelOfJobs returns the kernel of the last cell, if jobs have run in it during this wait. It may be outdated: only
// a new cell is reason to replace it, and so to kill them. If it is gone, the result is nil, and their loss is recorded.
func (s *session) kernelOfJobs(ctx context.Context) (*kernel.Kernel, error) {
	if len(s.jobs.Running) == 0 && s.hasCondition() {
		return nil, nil
	}
	if _, err := s.checkHost(ctx, s.row.Kernel); err != nil {
		return nil, err
	}
	if s.row.Kernel == s.last.Kernel {
		if k, err := s.attach(ctx); !errors.Is(err, kernel.ErrGone) {
			return k, err
		}
	}
	if err := s.recordJobs(ctx, s.jobs.lost()); err != nil {
		return nil, err
	}
	_, err := s.save(ctx, sleeps) // The files have what the jobs had written.
	return nil, err
}

// WatchJobs returns when it is time for [Agent.Check]: one of the session's jobs has ended, or their kernel has. It
// changes nothing, and may take hours.
func (a *Agent) WatchJobs(ctx context.Context, run Run, _ struct{}) (struct{}, error) {
	s, err := a.load(ctx, run)
	if err != nil || len(s.jobs.Running) == 0 || s.jobs.endWait(s.sleep) || s.row.Kernel != s.last.Kernel {
		return struct{}{}, err
	}
	if _, err := s.checkHost(ctx, s.last.Kernel); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.bench.AwaitJob(ctx, s.last.Kernel)
}

// JobsMessage returns what wakes the model when jobs have ended the wait. What it reads is [session.jobsEvent].
func (w Sleep) JobsMessage() inbox.Message {
	return inbox.Message{Key: w.Execution + "/jobs", Source: store.SourceJob}
}

// jobsEvent tells the model of the jobs that have ended since its last cell.
func (s *session) jobsEvent() store.Event {
	parts := describeEnds(s.jobs.Ended, s.bench.MaxJobTime())
	if printed := strings.TrimSpace(s.jobs.Printed); printed != "" {
		parts = append(parts, "Since your last cell, your processes have printed:\n"+printed)
	}
	if len(s.jobs.Running) > 0 {
		parts = append(parts, "Still running: "+commands(s.jobs.Running)+".")
	}
	message := store.UserMessage{Source: store.SourceJob, Text: strings.Join(parts, "\n")}
	return store.Event{ID: job.DerivedID("msg", s.row.ID, fmt.Sprint("jobs/", s.head)), At: s.Now(), Body: message}
}

// describeEnds puts the ends of jobs into words for the model.
func describeEnds(ended []store.Job, limit time.Duration) (texts []string) {
	var lost []store.Job
	for i, j := range ended {
		if j.Lost {
			lost = append(lost, j)
			continue
		}
		text := fmt.Sprintf("Your process `%s` %s.", j.Command, howEnded(j, limit))
		if output := strings.TrimSpace(j.Output); output != "" && i >= len(ended)-maxToldOutputs {
			text += " Its output ends:\n" + output
		}
		texts = append(texts, text)
	}
	if len(lost) > 0 {
		texts = append(texts, "These child processes were running, and no longer are: "+commands(lost)+". They were lost with their "+
			"Python process, as at the end of a turn or in a crash, or a fork has left them to its source. "+
			"How far they got is unknown, and nothing has started them again.")
	}
	return texts
}

func howEnded(j store.Job, limit time.Duration) string {
	switch {
	case j.Overdue:
		return fmt.Sprintf("was killed unfinished, as it had run for the limit of %s", api.Duration(limit))
	case j.ExitStatus == nil:
		return "has ended"
	case *j.ExitStatus < 0:
		return fmt.Sprintf("died of signal %d (%s)", -*j.ExitStatus, syscall.Signal(-*j.ExitStatus))
	}
	return fmt.Sprintf("has ended with exit status %d", *j.ExitStatus)
}

func commands(of []store.Job) string {
	quoted := make([]string, len(of))
	for i, j := range of {
		quoted[i] = "`" + j.Command + "`"
	}
	return strings.Join(quoted, ", ")
}
