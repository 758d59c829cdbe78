package chaos

import (
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// verdict is what the checker counted and found.
type verdict struct {
	sessions, runs, continued            int
	requests, compactions                int
	inputs, timers, conditions, setbacks int
	cells                                map[fate]int
	messages                             map[store.SpeechStatus]int
	// calls counts the calls with effects by how they ended, and unknownMade the unknown ones that happened.
	calls                  map[store.CallStatus]int
	unknownMade            int
	holds, approved, raced int
	// outrun counts the calls that outlasted their cell's budget, and cancelled the holds that went with their turn.
	outrun, cancelled        int
	delivered, redelivered   int
	childAgents, childChains int
	// moves counts the cells that ran on another host than the one before, and carried those that lost nothing by it.
	moves, carried int
	violations     []string
}

func (v *verdict) String() string {
	return fmt.Sprintf(`%6d  sessions, in %d workflow runs, of which %d continued as new
%6d  model requests, and %d compactions
%6d  cells ran, %d are UNKNOWN, %d were stopped, %d did not run and %d failed for want of space
%6d  times the counter fell behind
%6d  prompts and wakes accepted, %d timers fired and %d conditions met
%6d  messages confirmed, %d held and %d rejected
%6d  tool calls completed, %d rejected, %d failed and %d unknown, of which %d happened
%6d  tool calls outlasted their cell's budget
%6d  holds, of which %d were approved, %d were cancelled and %d had two verdicts sent
%6d  events delivered, and %d taken again
%6d  child agents, and %d chains
%6d  moves to another host, %d with every variable and file
%6d  violations`,
		v.sessions, v.runs, v.continued, v.requests, v.compactions,
		v.cells[ran], v.cells[unknown], v.cells[stopped], v.cells[notRun], v.cells[starved], v.setbacks,
		v.inputs, v.timers, v.conditions,
		v.messages[store.SpeechConfirmed], v.messages[store.SpeechHeld], v.messages[store.SpeechRejected],
		v.calls[store.CallCompleted], v.calls[store.CallRejected], v.calls[store.CallError], v.calls[store.CallUnknown], v.unknownMade,
		v.outrun, v.holds, v.approved, v.cancelled, v.raced, v.delivered, v.redelivered, v.childAgents, v.childChains, v.moves, v.carried, len(v.violations))
}

func (a *audit) violated(format string, args ...any) {
	a.violations = append(a.violations, a.name+": "+fmt.Sprintf(format, args...))
}

// check audits every session, after any tampering with a copy of its evidence.
func (e evidence) check(tampering ...func(*audit)) *verdict {
	v := &verdict{
		sessions: len(e.audits), runs: len(e.runs), violations: slices.Clone(e.failures),
		cells: map[fate]int{}, messages: map[store.SpeechStatus]int{}, calls: map[store.CallStatus]int{},
	}
	for _, run := range e.runs {
		if run.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
			v.continued++
		}
	}
	for _, original := range e.audits {
		a := original.clone()
		a.verdict = v
		for _, tamper := range tampering {
			tamper(a)
		}

		if !a.finished || a.row.Status != api.StatusCompleted && !a.cutShort {
			a.violated("it did not finish: %+v", a.row.State)
		}
		a.checkInputs()
		a.checkFollower()
		a.checkRequests()
		records := a.checkTranscript()
		a.checkHosts(records)
		a.checkCells(records)
		a.checkFollowUps(records)
		if a.hooked {
			a.checkDeliveries(records)
		}
		a.checkSpend()
	}
	return v
}

// checkInputs wants each accepted input once and in order, and any other at most once.
func (a *audit) checkInputs() {
	var got, want []string
	for _, message := range bodies[store.UserMessage](a.events) {
		if message.Source == store.SourcePrompt || message.Source == store.SourceSignal {
			got = append(got, message.Text)
		}
	}
	for _, l := range a.sent {
		if l.accepted {
			want = append(want, l.text)
		} else if i := slices.Index(got, l.text); i >= 0 {
			got = slices.Delete(got, i, i+1)
		}
	}
	a.inputs += len(want)
	if !slices.Equal(got, want) {
		a.violated("letters were lost, doubled or out of order: sent %s; read %s", strings.Join(want, ", "), strings.Join(got, ", "))
	}
}

func bodies[B store.Body](events []store.Event) (found []B) {
	for _, event := range events {
		if body, ok := event.Body.(B); ok {
			found = append(found, body)
		}
	}
	return found
}
