package chaos

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// checkFollowUps wants each hold and child that a cell asked for, and no other, seen through.
func (a *audit) checkFollowUps(records []record) {
	asked := map[string]cell{}
	for _, c := range records {
		for _, speech := range c.speech {
			if speech.Status == store.SpeechHeld {
				asked[speech.id] = c.cell
			}
		}
		for _, call := range c.calls {
			if call.FollowUp != "" {
				asked[call.FollowUp] = c.cell
			}
		}
	}
	for _, e := range a.followUps {
		c, wanted := asked[e.ID]
		delete(asked, e.ID)
		switch {
		case e.Stage != store.StageDone:
			a.violated("a follow-up was left undone: %+v", e)
		case e.Kind == store.FollowUpDelivery:
		case !wanted:
			a.violated("no cell asked for %s", e.ID)
		case e.IsHold():
			a.checkNews(e.ID)
			a.checkHold(c, e)
		default:
			a.checkChild(c, e, a.checkNews(e.ID))
		}
	}
	if len(asked) > 0 {
		a.violated("follow-ups were asked for and never filed: %v", asked)
	}
}

// checkNews wants a follow-up's outcome once in the transcript, and shown to the model. It returns its text.
func (a *audit) checkNews(id string) string {
	outcome := slices.DeleteFunc(bodies[store.UserMessage](a.events), func(m store.UserMessage) bool { return m.From != id })
	if len(outcome) <= 1 && a.cutShort { // It may have ended before it read that, or before it asked the model.
		return ""
	}
	if len(outcome) != 1 {
		a.violated("the outcome of %s reached the transcript %d times", id, len(outcome))
		return ""
	}
	if !slices.ContainsFunc(a.shown, func(request modeltest.Request) bool {
		return slices.ContainsFunc(request.Messages, func(m llm.Message) bool { return strings.HasSuffix(m.Content, outcome[0].Text) })
	}) {
		a.violated("the model was never shown the outcome of %s", id)
	}
	return outcome[0].Text
}

// checkHold wants one verdict, of somebody who gave it, and the hold to have ended by that.
func (a *audit) checkHold(c cell, hold store.FollowUp) {
	d := a.decisions[hold.ID]
	if hold.Verdict.Cancelled {
		if a.cancelled++; a.cancels == 0 || d.winners > 0 {
			a.violated("%s was cancelled, in a turn that was not or after a verdict stood", hold.ID)
		}
		d.stood = hold.Verdict // No approver need have seen it.
	} else if d.winners != 1 || d.stood.Approved == (d.stood.By == rejecter) || (d.stood.Text != "") != (d.stood.By == editor) {
		a.violated("%s was decided by %v, and %d heard that its verdict stands: %+v", hold.ID, d.people, d.winners, d.stood)
	}
	if d.stood == nil {
		return
	}
	a.holds++
	a.raced += max(0, len(d.people)-1)
	want := store.SpeechRejected
	if d.stood.Approved {
		a.approved++
		want = store.SpeechConfirmed
	}
	if hold.Call != nil {
		a.checkHeldCall(c.token, hold, d)
		return
	}
	verdicts := slices.DeleteFunc(bodies[store.Speech](a.events), func(speech store.Speech) bool { return speech.Hold != hold.ID })
	if len(verdicts) == 0 && a.cutShort {
		return
	}
	if len(verdicts) != 1 {
		a.violated("%s has %d verdicts in the transcript", hold.ID, len(verdicts))
	} else if got := verdicts[0]; got.Status != want || got.By != d.stood.By || got.Text != cmp.Or(d.stood.Text, c.message()) {
		a.violated("%s has the verdict %+v, and its record is %+v", hold.ID, d.stood, got)
	}
}

// checkChild wants one start, and the parent told what the model answered the child.
func (a *audit) checkChild(c cell, e store.FollowUp, outcome string) {
	if e.Kind == store.FollowUpAgent {
		a.childAgents++
	} else {
		a.childChains++
	}
	child := a.children[e.ID]
	if wasCancelled(e) && a.cancels > 0 && child.starts <= 1 {
		return
	}
	if child.starts != 1 {
		a.violated("the child of %s started %d times", c.token, child.starts)
	}
	if child.requests == 0 || child.usage.Total() == 0 {
		a.violated("the child of %s never asked the model, or used nothing", c.token)
	}
	answer := " of " + c.token + "."
	told := cmp.Or(strings.Join(e.Outcome.Said, "\n"), answer) // The parent is told a child's speech, if it has any.
	if e.Outcome.Status != string(api.StatusCompleted) || !strings.Contains(e.Outcome.Notes+string(e.Outcome.Output), answer) || !strings.Contains(outcome, told) {
		a.violated("the outcome of the child of %s lacks its answer: %s", c.token, outcome)
	}
}

// checkSpend wants all that the session and its children used, once.
func (a *audit) checkSpend() {
	want := a.used()
	for _, child := range a.children {
		want.Merge(child.usage)
	}
	if a.spend.Tokens != want.Total() || a.spend.Requests != want.Requests {
		a.violated("its spend is %+v, and with its children it used %+v", a.spend, want)
	}
}
