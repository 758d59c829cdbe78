package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const (
	// inputsPerSession keeps transcripts short, as the model keeps every request whole.
	inputsPerSession = 30
	followInterval   = 100 * time.Millisecond
	hastyBudget      = 2 * time.Second
)

// limits are out of reach, so that a cell which waits for a worker does not outrun its budget.
var limits = api.TurnInput{MaxSteps: 10_000, CellBudget: api.Duration(time.Hour)}

// session is what one user knows of one session.
type session struct {
	name string
	user int
	// raw means that its wakes go to Temporal alone, as its CLI sends them, and hasty that its cells have [hastyBudget].
	raw, hasty bool
	sent       []input
	// followed holds the events as they were when first seen, and state is as of the last of them.
	followed []store.Event
	state    api.State
	finished bool
}

// input is a prompt or a wake.
type input struct {
	text string
	// accepted is false for a prompt whose call failed, and which may or may not have arrived.
	accepted bool
}

// use plays a user, with one session after another, until busy ends.
func (r *rig) use(busy context.Context, user int) {
	dice := random(fmt.Sprint("user ", user))
	for n := 0; busy.Err() == nil; n++ {
		s := &session{name: fmt.Sprintf("agent-%d.%d", user, n), user: user}
		if s.raw, s.hasty = r.varied && user%3 == 1, r.varied && user%8 == 2; s.hasty {
			r.model.hasty.Store(s.name, true)
		}
		r.mu.Lock()
		r.sessions = append(r.sessions, s)
		r.mu.Unlock()

		r.talk(busy, s, dice)
		s.finished = r.seeOff(s)
	}
}

// talk sends inputs to the session: some while it rests, and some whatever it is doing.
func (r *rig) talk(busy context.Context, s *session, dice *rand.Rand) {
	for len(s.sent) < inputsPerSession {
		if dice.IntN(5) == 0 && !s.raw {
			r.prompt(s)
		} else {
			r.wake(s)
		}
		if dice.IntN(2) == 0 {
			until(busy, r.follow, func() bool { return r.rests(s) })
		}
		if !pause(busy, time.Duration(dice.Int64N(int64(time.Second)))) {
			return
		}
	}
}

// seeOff reports whether the session comes to its end. It wakes only a session that has read every
// input and waits for another, since a wake could hide that one was stuck.
func (r *rig) seeOff(s *session) bool {
	ctx, cancel := context.WithTimeout(r.Context(), *patience*2)
	defer cancel()
	return until(ctx, r.follow, func() bool {
		if !r.rests(s) {
			return false
		}
		if s.state.Status == api.StatusYielded {
			r.wake(s)
			return false
		}
		// A hold that is cancelled just as its turn completes wakes nobody.
		if unread, _ := r.store.Inbox(ctx, s.name); slices.ContainsFunc(unread, func(l store.InboxMessage) bool { return r.isCancelledHold(ctx, l.From) }) {
			r.wake(s)
			return false
		}
		return r.ended(ctx, s.name)
	})
}

// ended reports whether a session's turn has completed, and nothing is left that could start
// another: no input, hold, delivery or child.
func (r *rig) ended(ctx context.Context, name string) bool {
	before, err := r.store.Session(ctx, name)
	if err != nil || before.Status != api.StatusCompleted || !r.followUpsDone(ctx, name, time.Now()) {
		return false
	}
	// The late end of a call waits for the next turn.
	if unread, err := r.store.Inbox(ctx, name); err != nil || slices.ContainsFunc(unread, func(l store.InboxMessage) bool { return !strings.HasPrefix(l.From, "late_") }) {
		return false
	}
	if after, err := r.store.Session(ctx, name); err != nil || after.Head != before.Head {
		return false
	}
	children, err := r.store.FollowUps(ctx, store.FollowUpFilter{Session: name, Kinds: []store.FollowUpKind{store.FollowUpAgent}})
	if err != nil || slices.ContainsFunc(children, func(child store.FollowUp) bool { return !r.cutShort(child) && !r.ended(ctx, child.ID) }) {
		return false
	}
	turn, err := r.client.Attach(ctx, name)
	if err == nil {
		_, err = turn.Result(ctx)
	}
	return err == nil
}

func (r *rig) isCancelledHold(ctx context.Context, id string) bool {
	hold, _ := r.store.FollowUp(ctx, id)
	return hold.Verdict != nil && hold.Verdict.Cancelled
}

// cutShort reports whether a cancel ended a child agent. One that had just reported keeps that outcome.
func (r *rig) cutShort(child store.FollowUp) bool {
	row, _ := r.store.Session(r.Context(), child.ID)
	return wasCancelled(child) || row.Status == api.StatusCancelled
}

func wasCancelled(child store.FollowUp) bool {
	return child.Outcome != nil && child.Outcome.Status == string(api.StatusCancelled)
}

func (s *session) nextText() string { return fmt.Sprintf("%s letter %d", s.name, len(s.sent)) }

func (s *session) limits() api.TurnInput {
	in := limits
	if s.hasty {
		in.CellBudget = api.Duration(hastyBudget)
	}
	return in
}

func (s *session) nextTurn() api.TurnInput {
	in := s.limits()
	in.Model = models[(s.user+len(s.sent))%len(models)]
	return in
}

// prompt is tried once: with no id, it is not safe to send again.
func (r *rig) prompt(s *session) {
	in := s.nextTurn()
	in.Prompt = s.nextText()
	_, err := r.client.Start(r.Context(), s.name, in)
	s.sent = append(s.sent, input{in.Prompt, err == nil})
	if err != nil {
		r.wake(s) // So that there is surely a turn to wait for.
	}
}

// wake is sent, under one id, until it is accepted.
func (r *rig) wake(s *session) {
	text := s.nextText()
	var err error
	accepted := until(r.Context(), followInterval, func() bool {
		if s.raw {
			options := client.StartWorkflowOptions{TaskQueue: r.config.TaskQueue}
			_, err = r.temporal.SignalWithStartWorkflow(r.Context(), s.name, api.SignalWake, api.Wake{ID: text, Text: text}, options, api.WorkflowAgentTurn, s.nextTurn())
		} else {
			_, err = r.client.Wake(r.Context(), s.name, api.Wake{ID: text, Text: text, Turn: new(s.nextTurn())})
		}
		return err == nil
	})
	assert.True(r, accepted || r.Context().Err() != nil, "%s was never accepted: %v", text, err)
	s.sent = append(s.sent, input{text, accepted})
}

// rests follows the session, and reports whether it has read its last input and only another
// would move it.
func (r *rig) rests(s *session) bool {
	row, err := r.store.Session(r.Context(), s.name)
	if unread := int(row.Head) - len(s.followed); err == nil && unread > 0 {
		var events []store.Event
		events, err = r.store.Events(r.Context(), s.name, int64(len(s.followed)), unread)
		s.followed = append(s.followed, events...)
	}
	if err != nil {
		assert.True(r, errors.Is(err, store.ErrNotFound) || r.storeRestarts || r.Context().Err() != nil, "follow %s: %v", s.name, err)
		return false
	}
	if s.state = row.State; row.Status == api.StatusCancelled {
		_, _ = r.client.Start(r.Context(), s.name, s.limits()) // The next look tries again.
		return false
	}
	read := slices.ContainsFunc(s.followed, func(event store.Event) bool {
		message, ok := event.Body.(store.UserMessage)
		return ok && message.Text == s.sent[len(s.sent)-1].text
	})
	// A cell gives its token as the reason. Any other wait is for children, who must end it themselves.
	asleep := row.Status == api.StatusYielded && row.WakeAt.IsZero() && strings.HasPrefix(row.Reason, tokenPrefix)
	return read && (!row.Status.Open() || asleep)
}
