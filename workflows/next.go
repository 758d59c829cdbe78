package workflows

import "github.com/dormouse/dormouse/api"

// An action is one thing that a turn can do.
type action int

const (
	open          action = iota + 1 // take the session over, and learn where it stands
	startChildren                   // start the children that cells have asked for
	sleep                           // wait for a timer, a condition or a wake
	readWakes                       // move the signals so far to the inbox
	prepareWait                     // get ready to sleep until a child or a hold ends
	remind                          // tell the model to finish or to speak
	step                            // ask the model, and run its cells
	continueAsNew                   // go on in a run with an empty history
	end                             // settle with a status
)

// children says where a session's children stand.
type children int

const (
	noChildren      children = iota
	childrenRunning          // some may be open
	childrenToStart          // some may have yet to start
)

// state is all that [next] goes by.
type state struct {
	// last is the action just taken, or 0 when a run begins.
	last action
	// stopped is the status that the last action's error ends the turn with, or empty.
	stopped   api.Status
	cancelled bool
	// opened means that the run owns the session, and has given it the latest settings.
	opened bool
	// asleep means that the turn has a wait to begin or to go on with.
	asleep   bool
	children children
	// holds means that the turn must wait for the verdicts of its holds, and may have some open.
	holds bool
	// idle means that the model has nothing to answer: no cell's result, and no unread message.
	idle bool
	// finished means that the last cell called runtime.finish.
	finished    bool
	reminderDue bool
	stepsLeft   int
	// historyLong means that Temporal suggests continuing as new, and that this run has made a step.
	historyLong bool
}

// next chooses a turn's next action, and its status if that action is [end].
//
// Recorded histories replay these choices, so the order of the cases changes only behind
// workflow.GetVersion.
func next(s state) (action, api.Status) {
	switch {
	case s.stopped != "":
		return end, s.stopped
	case s.last == remind:
		return step, ""
	case s.last == sleep && s.asleep: // A wait returns early only when its history is long.
		return continueAsNew, ""
	case s.last != readWakes:
		return beforeDeciding(s), ""

	// The wakes have just been read, so what follows is decided on all that has been sent.
	case s.cancelled:
		return end, api.StatusCancelled
	case !s.opened: // A wake brought new settings, or showed that another run has had the session.
		return open, ""
	case s.idle && (s.holds || s.children != noChildren && !s.finished):
		return prepareWait, ""
	case s.idle && s.reminderDue:
		return remind, ""
	case s.idle:
		return end, api.StatusCompleted
	case s.stepsLeft == 0:
		return end, api.StatusExhausted
	case s.historyLong:
		return continueAsNew, ""
	default:
		return step, ""
	}
}

// beforeDeciding chooses among the things that come before each decision to step or to end.
func beforeDeciding(s state) action {
	switch {
	case !s.opened:
		return open
	case s.children == childrenToStart && !s.cancelled:
		return startChildren
	case s.asleep:
		return sleep
	default:
		return readWakes
	}
}
