package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// The people who decide. Each has one answer to everything.
const (
	approver = "ann"
	editor   = "ed"
	rejecter = "rex"
)

// approvers are the people who decide on every hold: one of them, or two at once.
type approvers struct {
	*testing.T
	client *starter.Client
	// stop returns once each has heard what became of their verdict.
	stop func()

	mu        sync.Mutex
	decisions map[string]decision
}

// decision is what the approvers know of one hold.
type decision struct {
	// asked is when the people sent their verdicts.
	asked  time.Time
	people []string
	// stood is the verdict that they were told stands, and winners how many were told that it is theirs.
	stood   *store.Verdict
	winners int
}

func startApprovers(t *testing.T, client *starter.Client) *approvers {
	t.Helper()
	a := &approvers{T: t, client: client, decisions: map[string]decision{}}
	ctx, cancel := context.WithCancel(t.Context())
	var deciding sync.WaitGroup
	a.stop = func() { cancel(); deciding.Wait() }
	t.Cleanup(a.stop)
	deciding.Go(func() {
		dice := random("approvers")
		for pause(ctx, 3*followInterval) {
			holds, _ := client.Held(ctx, "") // Those that it misses will be there next time.
			for _, hold := range holds {
				people := pick(dice, []string{approver}, []string{approver}, []string{editor}, []string{editor}, []string{rejecter}, []string{approver, rejecter})
				if a.take(hold.ID, people) {
					for _, person := range people {
						deciding.Go(func() { a.decide(hold, person) })
					}
				}
			}
		}
	})
	return a
}

// take reports whether the hold is new.
func (a *approvers) take(id string, people []string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, taken := a.decisions[id]
	if !taken {
		a.decisions[id] = decision{asked: time.Now(), people: people}
	}
	return !taken
}

// decide sends a person's verdict until they hear which one stands, and returns that.
func (a *approvers) decide(hold store.FollowUp, person string) store.Verdict {
	send, verdict := a.client.Approve, api.Verdict{ID: hold.ID, By: person}
	switch {
	case person == rejecter:
		send = a.client.Reject
	case person == editor && hold.Call == nil:
		verdict.Text = hold.Text + editMark
	case person == editor:
		verdict.Text = fmt.Sprintf(`{"path": "%s%s"}`, tokenName.Find(hold.Call.Arguments), editMark)
	}
	ctx, cancel := context.WithTimeout(a.Context(), *patience)
	defer cancel()
	var err error
	if !until(ctx, followInterval, func() bool {
		hold, err = send(ctx, verdict)
		return err == nil || errors.Is(err, starter.ErrDecided)
	}) {
		assert.Error(a, a.Context().Err(), "the verdict on %s was never recorded: %v", verdict.ID, err)
		return store.Verdict{}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	d := a.decisions[hold.ID]
	if d.stood != nil {
		assert.Equal(a, d.stood, hold.Verdict, "two people were told of different verdicts on %s", hold.ID)
	}
	if d.stood = hold.Verdict; hold.Verdict.By == person {
		d.winners++
	}
	a.decisions[hold.ID] = d
	return *d.stood
}
