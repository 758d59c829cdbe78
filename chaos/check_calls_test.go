package chaos

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// leftOut is the status of a call that the transcript does not have.
const leftOut store.CallStatus = "left out"

// checkCall wants a cell's call in the transcript once, as the cell heard of it. A cell that is
// UNKNOWN or was stopped may not have got that far. However the cell ended, the model must be told of the call.
func (a *audit) checkCall(c record, fate fate) {
	heard := a.trace.answers[c.token]
	least, most := len(heard), 0
	if c.call != "" && fate != notRun {
		most = 1
	}
	if fate == ran {
		least = most
	}
	if n := len(c.calls); n < least || n > most {
		a.violated("%s %s, and has %d calls, not %d to %d", c.token, fate, n, least, most)
	}

	status := leftOut
	for _, call := range c.calls {
		status = call.Status
		if call.Name != c.call || len(heard) > 0 && heard[0] != cmp.Or(call.FollowUp, string(status)) {
			a.violated("%s called %s and heard %v, and its record is %+v", c.token, c.call, heard, call)
		}
		if !told(c.result.Content, call) {
			a.violated("%s %s, and the model was not told of its call: %s", c.token, fate, c.result.Content)
		}
		if call.Name == buy && strings.Contains(c.result.Content, outranBudget) && len(heard) == 0 {
			a.outrun++
		}
	}
	if status != store.CallHeld { // That has yet to happen, so its verdict speaks for it.
		a.checkEffect(c.token, status)
	}
}

// told reports whether an observation's notes name a call, and say how it ended.
func told(observation string, call store.HostCall) bool {
	_, notes, _ := strings.Cut(observation, "\nNote: ")
	ending := map[store.CallStatus]string{store.CallCompleted: ": completed", store.CallError: ": failed", store.CallUnknown: ": outcome UNKNOWN"}
	return slices.ContainsFunc(strings.Split(notes, "\n"), func(line string) bool {
		return strings.Contains(line, call.Name) && strings.Contains(line, cmp.Or(call.FollowUp, ending[call.Status]))
	})
}

// checkEffect holds how a call is said to have ended against the shop's orders.
func (a *audit) checkEffect(token string, status store.CallStatus) {
	a.calls[status]++
	made, least, most := len(a.orders[token]), 0, 0
	switch status {
	case store.CallCompleted:
		least, most = 1, 1
	case store.CallUnknown:
		most = 1
		a.unknownMade += made
	default:
	}
	if made < least || made > most {
		a.violated("the call of %s happened %d times, and is %s", token, made, status)
	}
}

// checkHeldCall wants a call made only once it was approved, and as it was approved.
func (a *audit) checkHeldCall(token string, hold store.FollowUp, d decision) {
	orders := a.orders[token]
	for _, o := range orders {
		switch {
		case !d.stood.Approved:
			a.violated("the call of %s happened %d times, and was not approved", token, len(orders))
		case o.at.Before(d.asked):
			a.violated("the call of %s happened before anybody was asked", token)
		case o.edited != (d.stood.Text != ""):
			a.violated("the call of %s was made, but not as it was approved: %+v", token, d.stood)
		}
	}
	verdicts := slices.DeleteFunc(bodies[store.HostCall](a.events), func(call store.HostCall) bool { return call.Hold != hold.ID })
	if len(verdicts) == 0 && a.cutShort {
		a.checkEffect(token, store.CallStatus(hold.Outcome.Status))
	} else if len(verdicts) != 1 {
		a.violated("%s has %d verdicts in the transcript", hold.ID, len(verdicts))
	}
	for _, call := range verdicts {
		if call.By != d.stood.By || (call.Status != store.CallRejected) != d.stood.Approved || string(call.Status) != hold.Outcome.Status {
			a.violated("%s has the verdict %+v and the outcome %+v, and its record is %+v", hold.ID, d.stood, hold.Outcome, call)
		}
		a.checkEffect(token, call.Status)
	}
}
