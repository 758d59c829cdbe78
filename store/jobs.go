package store

import "time"

// Jobs is a change in the processes that a session's cells have left running. The latest one has all that run.
type Jobs struct {
	Running []Job `json:"running"`
	// Ended are those whose end the model is told of in the next message from [SourceJob].
	Ended []Job `json:"ended,omitempty"`
	// Printed is what jobs with no output of their own have written since the last cell.
	Printed string `json:"printed,omitempty"`
}

// Job is a process that has outlived the cell which started it.
type Job struct {
	PID     int       `json:"pid"`
	Command string    `json:"command"`
	Began   time.Time `json:"began"`
	// Awaited means that the last cell gave it to runtime.wait as `until`.
	Awaited bool `json:"awaited,omitempty"`
	// Terminated means that a cell has called its terminate or kill, so that its end is no reason to wake.
	Terminated bool `json:"terminated,omitempty"`

	// ExitStatus is nil if it is not known. A negative one is the signal that killed the job.
	ExitStatus *int `json:"exit_status,omitempty"`
	// Output is the end of what it wrote to its own file or pipe.
	Output string `json:"output,omitempty"`
	// Overdue means that it was killed at the limit on a job's time, and Lost that its kernel has ended.
	Overdue bool `json:"overdue,omitempty"`
	Lost    bool `json:"lost,omitempty"`
}

// Type returns "jobs".
func (Jobs) Type() string { return "jobs" }
