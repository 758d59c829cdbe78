package render

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
)

// Why says in one clean sentence what a session waits for, and how to move it. The argument worker is
// the command that starts a worker.
func Why(why starter.Explanation, worker string, now time.Time) string {
	s := sentence{Explanation: why, name: phrase.Quote(why.Session), worker: worker, now: now}
	return Line(s.name+" "+s.main()+s.besides()+".", 0)
}

// childHolds says how to decide on the holds that a session's children wait for.
func childHolds(ids []string) string {
	return fmt.Sprintf("its children wait for a person to decide on %s: `dormouse held` shows what is held, and %s decides", phrase.Count(len(ids), "hold"), howToDecide(ids[0]))
}

// A sentence words one explanation, a clause at a time.
type sentence struct {
	starter.Explanation
	name, worker string
	now          time.Time
}

func (s sentence) main() string {
	interrupt := fmt.Sprintf("`dormouse wake %s --interrupt` ends it", s.name)
	switch s.WaitingFor {
	case starter.AwaitsTimer:
		return fmt.Sprintf("is asleep%s until its timer fires %s: `dormouse wake %s` wakes it sooner", s.reason(), s.at(s.WakeAt), s.name)
	case starter.AwaitsWake:
		return fmt.Sprintf("is asleep%s with no timer, until a wake comes: `dormouse wake %s \"a message\"` sends one", s.reason(), s.name)
	case starter.AwaitsCondition:
		return fmt.Sprintf("is asleep%s until a condition is true, which is checked every %s%s: `dormouse wake %s` wakes it sooner", s.reason(), s.Every, s.orTimer(), s.name)
	case starter.AwaitsJob:
		return fmt.Sprintf("is asleep%s while it runs %s%s: `dormouse wake %s` wakes it sooner", s.reason(), s.jobs(), s.orTimer(), s.name)
	case starter.AwaitsPerson:
		return fmt.Sprintf("waits for a person to decide on %s%s: `dormouse held %s` shows what is held, and %s decides", phrase.Count(len(s.Holds), "hold"), s.orTimer(), s.name, howToDecide(s.Holds[0]))
	case starter.AwaitsChildren:
		return fmt.Sprintf("waits for its children (%s)%s: ask `dormouse why` of an agent or `dormouse chain show` of a chain, or end them with `dormouse cancel %s`", phrase.List(s.Children, mostNamed), s.orTimer(), s.name)
	case starter.AwaitsModel:
		return fmt.Sprintf("waits for the model, which was asked %s%s: %s", relative(s.Since, s.now), s.earlierFailure(), interrupt)
	case starter.AwaitsCell:
		return fmt.Sprintf("is running a cell, which began %s%s: %s", relative(s.Since, s.now), s.earlierFailure(), interrupt)
	case starter.AwaitsInstall:
		return fmt.Sprintf("is installing packages: `dormouse follow %s` shows how far that is", s.name)
	case starter.AwaitsStep:
		return fmt.Sprintf("is working, between a model call and a cell%s: `dormouse follow %s` shows its steps", s.earlierFailure(), s.name)
	case starter.AwaitsProgram:
		return fmt.Sprintf("waits for the program that has the tools of agent %s, which is not connected: start that program, and it goes on by itself", phrase.Quote(s.Agent))
	case starter.AwaitsProvider:
		return fmt.Sprintf("waits to retry%s, as the model's provider %s: wait, or `dormouse cancel %s` and go on with another --model", s.retry(), s.failed(), s.name)
	case starter.AwaitsRetry:
		return fmt.Sprintf("waits to retry%s, as its step %s: fix that, and it goes on by itself", s.retry(), s.failed())
	case starter.AwaitsWorkflowTask:
		return fmt.Sprintf("is stuck, as its workflow task %s: see the worker's log, and it goes on once a worker can run it", s.failed())
	case starter.AwaitsWorker:
		if s.OtherStore {
			return fmt.Sprintf("has no worker with this store, as the one on task queue %s keeps another: give both the same --store or --data-dir", s.TaskQueue)
		}
		return fmt.Sprintf("stands still%s, as no worker polls task queue %s: `%s` starts one", s.asleep(), s.TaskQueue, s.worker)
	case starter.AwaitsEngine:
		return fmt.Sprintf("stands still%s, as no engine is running, and so no worker: `dormouse serve` starts one", s.asleep())
	case starter.AwaitsBudget:
		return "is exhausted, as " + s.spent()
	case starter.AwaitsResume:
		return s.stopped()
	case starter.AwaitsWebhook:
		return "has completed its turn, but " + s.webhook() + ": fix the receiver, and the delivery is tried again"
	}
	return fmt.Sprintf("has completed its turn, and waits for nothing: `dormouse run --session %s \"a prompt\"` starts another", s.name)
}

// besides tells of what else is open.
func (s sentence) besides() (text string) {
	if len(s.Holds) > 0 && s.WaitingFor != starter.AwaitsPerson {
		text += fmt.Sprintf("; a person has %s to decide on, which `dormouse held %s` shows", phrase.Count(len(s.Holds), "hold"), s.name)
	}
	if len(s.Children) > 0 && s.WaitingFor != starter.AwaitsChildren {
		text += fmt.Sprintf("; it has children at work (%s)", phrase.List(s.Children, mostNamed))
	}
	if len(s.Jobs) > 0 && s.WaitingFor != starter.AwaitsJob {
		text += "; it is running " + s.jobs()
	}
	if len(s.ChildHolds) > 0 {
		text += "; " + childHolds(s.ChildHolds)
	}
	if s.Delivery != nil && s.WaitingFor != starter.AwaitsWebhook {
		text += "; also, " + s.webhook()
	}
	return text
}

func (s sentence) jobs() string {
	var jobs []string
	for _, job := range s.Jobs {
		jobs = append(jobs, describeJob(job, s.now))
	}
	return phrase.List(jobs, mostNamed)
}

func (s sentence) stopped() string {
	resume := "`dormouse run --session " + s.name + "`"
	switch s.Status {
	case api.StatusExhausted:
		return "is exhausted, as its turn has spent its max_steps: " + resume + " goes on, and takes --max-steps"
	case api.StatusTimeout:
		return "stopped at a timeout, as a model call outran step_timeout: " + resume + " goes on, and takes --step-timeout"
	case api.StatusCut:
		return "was cut" + s.reason() + ": raise max_tokens under options, and " + resume + " goes on"
	case api.StatusRefused:
		return "was refused" + s.reason() + ": " + resume + " takes another prompt, or another --model"
	case api.StatusFailed:
		return "has failed" + s.reason() + ": fix that, and " + resume + " goes on"
	}
	return "was cancelled" + s.reason() + ": " + resume + " goes on"
}

func (s sentence) spent() string {
	const budgetFlags = "--budget-tokens or --budget-usd"
	resume := "`dormouse run --session " + s.name + "`"
	switch b := s.Budget; {
	case b != nil && !b.Exhausted && b.Limit.Per > 0 && b.RenewsAt.IsZero():
		return fmt.Sprintf("it spent its budget of %s, which has since renewed: %s goes on", b.Limit, resume)
	case b == nil || !b.Exhausted: // The budget that is spent is an ancestor's.
		return "a budget is spent" + s.reason() + ": " + resume + " goes on once that has room"
	case b.RenewsAt.IsZero():
		return fmt.Sprintf("its turn has spent its budget of %s: %s goes on in a new turn, and takes %s", b.Limit, resume, budgetFlags)
	default:
		return fmt.Sprintf("it has spent its budget of %s, which renews %s: %s goes on then, or now with a larger %s", b.Limit, s.at(b.RenewsAt), resume, budgetFlags)
	}
}

func (s sentence) webhook() string {
	return fmt.Sprintf("webhook %s has failed %s (%s)", s.Delivery.Webhook, phrase.Count(s.Delivery.Attempts, "time"), Line(s.Delivery.LastError, lineLength))
}

func (s sentence) reason() string {
	if s.Reason == "" {
		return ""
	}
	return " (" + Line(s.Reason, lineLength) + ")"
}

func (s sentence) asleep() string {
	switch {
	case s.Status != api.StatusYielded:
		return ""
	case s.WakeAt.IsZero():
		return ", asleep" + s.reason() + " until a wake comes"
	}
	return ", asleep" + s.reason() + " on a timer that is due " + s.at(s.WakeAt)
}

func (s sentence) orTimer() string {
	if s.Status != api.StatusYielded || s.WakeAt.IsZero() {
		return ""
	}
	return ", or until its timer fires " + s.at(s.WakeAt)
}

func (s sentence) failed() string {
	times := ""
	if s.Failure.Attempts > 0 {
		times = " " + phrase.Count(s.Failure.Attempts, "time")
	}
	return fmt.Sprintf("has failed%s (%s)", times, Line(cmp.Or(s.Failure.Error, "no cause was given"), lineLength))
}

func (s sentence) earlierFailure() string {
	if s.Failure == nil {
		return ""
	}
	return ", in a retry of what " + s.failed()
}

func (s sentence) retry() string {
	if s.Failure.RetryAt.IsZero() {
		return ""
	}
	return " " + s.at(s.Failure.RetryAt)
}

func (s sentence) at(t time.Time) string {
	return fmt.Sprintf("at %s (%s)", t.UTC().Format(time.RFC3339), relative(t, s.now))
}

// mostNamed is how many children or jobs are named. The rest are counted.
const mostNamed = 3
