package sessions

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const (
	// acceptTimeout is how long a worker has to give its first answer.
	acceptTimeout = 5 * time.Second
	// recapEvents is how far back [Client.Rejoin] looks for the start of the turn.
	recapEvents = 60
	// A turn that makes no progress is looked into after firstStallCheck, and then ever less often, down to
	// once in maxStallCheck.
	firstStallCheck = 3 * time.Second
	maxStallCheck   = time.Minute
)

// Accepted waits briefly until a worker has taken a turn's input, and returns the turn's status. If no worker
// answers, the turn still counts as running. The error is why the turn has failed, if it has.
func Accepted(ctx context.Context, turn *starter.Turn) (_ api.Status, answered bool, err error) {
	asking, cancel := context.WithTimeout(ctx, acceptTimeout)
	defer cancel()
	state, silence := turn.State(asking)
	if silence != nil {
		return api.StatusRunning, false, nil // The turn waits for a worker.
	}
	if state.Status == api.StatusFailed {
		_, err = turn.Result(ctx)
	}
	return state.Status, true, err
}

// attach returns the session's latest turn, and tells a session with no turn from no session.
func (c Client) attach(ctx context.Context, session string) (*starter.Turn, error) {
	err := starter.ErrNoTurn
	if !c.offline {
		var turn *starter.Turn
		turn, err = c.starter.Attach(ctx, session)
		if !errors.Is(err, starter.ErrNoTurn) {
			return turn, err
		}
	}
	if _, missing := c.store.Session(ctx, session); missing != nil {
		return nil, missing
	}
	return nil, fmt.Errorf("%w: `dormouse show %s` has its transcript", err, phrase.Quote(session))
}

// Rejoin returns the session's latest turn, to be followed from its start or, if that is long ago, from its latest steps.
func (c Client) Rejoin(ctx context.Context, session string) (*starter.Turn, error) {
	turn, err := c.attach(ctx, session)
	if err != nil {
		return nil, err
	}
	row, err := c.store.Session(ctx, session)
	switch {
	case errors.Is(err, store.ErrNotFound): // No worker has opened the session yet.
		return turn.After(0), nil
	case err != nil:
		return nil, err
	case row.Owner != turn.RunID(): // The whole transcript is from earlier runs.
		return turn.After(row.Head), nil
	}
	from := max(0, row.Head-recapEvents)
	recent, err := c.store.Events(ctx, session, from, recapEvents)
	return turn.After(max(from, beforeTurn(recent, row.Step))), err
}

// beforeTurn returns the Seq of the event before the first of the latest turn, which is at the given step,
// or 0 if that is not among the events. A prompt or a wake may start a turn, and so may several, so the
// start is found by the messages that step 1 read.
func beforeTurn(events []store.Event, step int) int64 {
	isMessage := func(i int) bool {
		_, is := events[i].Body.(store.UserMessage)
		return is
	}
	for i := len(events) - 1; i > 0; i-- {
		if request, ok := events[i].Body.(store.RequestUsage); ok {
			step = request.Step
		}
		if step <= 1 && isMessage(i) && !isMessage(i-1) {
			return events[i-1].Seq
		}
	}
	return 0
}

// A Watcher is shown a turn as it goes. Its methods are never called at the same time.
type Watcher interface {
	Show(starter.Update)
	// Stalled is called once for each stall, such as a retry or a missing worker.
	Stalled(starter.Explanation)
	// ChildrenHeld is called when the turn waits for children that have holds, which its own steps do not show.
	ChildrenHeld(holds []string)
}

// Follow is [starter.Turn.Follow] that also finds out why a turn makes no progress.
func (c Client) Follow(ctx context.Context, turn *starter.Turn, w Watcher) (api.TurnResult, error) {
	var (
		checker  sync.WaitGroup
		showing  sync.Mutex
		progress = make(chan struct{}, 1)
	)
	defer checker.Wait()
	checking, stop := context.WithCancel(ctx)
	defer stop()
	checker.Go(func() { c.checkStalls(checking, turn.Session(), progress, w, &showing) })
	return turn.Follow(ctx, func(update starter.Update) {
		showing.Lock()
		defer showing.Unlock()
		w.Show(update)
		if isProgress(update) {
			select {
			case progress <- struct{}{}:
			default:
			}
		}
	})
}

// isProgress reports whether an update is more than a request that keeps failing would leave behind.
func isProgress(update starter.Update) bool {
	if update.Event == nil {
		return false
	}
	_, isRequest := update.Event.Body.(store.RequestUsage)
	return !isRequest
}

func (c Client) checkStalls(ctx context.Context, session string, progress <-chan struct{}, w Watcher, showing sync.Locker) {
	var toldStall starter.Awaited
	var toldHold string
	for pause := firstStallCheck; ; {
		select {
		case <-ctx.Done():
			return
		case <-progress:
			toldStall = ""
			pause = firstStallCheck
			continue
		case <-time.After(pause):
			pause = min(pause+pause/2, maxStallCheck)
		}
		why, err := c.starter.Why(ctx, session)
		showing.Lock()
		switch {
		case err != nil || len(progress) > 0:
		case why.WaitingFor.Stall() && why.WaitingFor != toldStall:
			toldStall = why.WaitingFor
			w.Stalled(why)
		case why.Status != api.StatusRunning && len(why.ChildHolds) > 0 && why.ChildHolds[0] != toldHold:
			toldHold = why.ChildHolds[0]
			pause = firstStallCheck
			w.ChildrenHeld(why.ChildHolds)
		}
		showing.Unlock()
	}
}

// SleepChange reports whether an update put the agent to sleep, with its wait, or woke it.
func SleepChange(update starter.Update) (wait *store.Wait, changed bool) {
	if update.Event == nil {
		return nil, false
	}
	switch body := update.Event.Body.(type) {
	case store.ToolResult:
		return body.Wait, body.Wait != nil
	case store.UserMessage:
		return nil, true
	}
	return nil, false
}

// CancelTimeout is how long a worker has to end a turn or a run that is cancelled.
const CancelTimeout = 30 * time.Second

// ErrCancelUnseen says that no worker did so in that time.
var ErrCancelUnseen = errors.New("the cancellation is recorded, but no worker has acted on it yet: see that one is running")

// Cancellation is what [Client.Cancel] did.
type Cancellation struct {
	Session string `json:"session"`
	// Status is the one that the session is left with.
	Status api.Status `json:"status"`
	// Children and Holds are the ids of those that were cancelled.
	Children []string `json:"children"`
	Holds    []string `json:"holds"`
}

// Cancel ends a session's turn and its open children, and rejects their holds. It waits until the turn has ended.
func (c Client) Cancel(ctx context.Context, session string) (Cancellation, error) {
	done := Cancellation{Session: session, Children: []string{}, Holds: []string{}}
	holds, err := c.starter.CancelHolds(ctx, session) // The holds come first, as an approval may be on its way.
	if err != nil {
		return done, err
	}
	done.Holds = append(done.Holds, holds...)
	done.Status, err = c.cancelTurn(ctx, session)
	if err != nil || c.offline {
		return done, err
	}
	children, err := c.starter.CancelChildren(ctx, session)
	done.Children = append(done.Children, children...)
	return done, err
}

func (c Client) cancelTurn(ctx context.Context, session string) (api.Status, error) {
	turn, err := c.attach(ctx, session)
	if errors.Is(err, starter.ErrNoTurn) {
		row, err := c.store.Session(ctx, session)
		return row.Status, err
	} else if err != nil {
		return "", err
	}
	if err := turn.Cancel(ctx); err != nil {
		return "", err
	}
	ctx, stop := context.WithTimeout(ctx, CancelTimeout)
	defer stop()
	result, err := turn.Result(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return "", ErrCancelUnseen
	} else if err != nil && !errors.As(err, new(*starter.TurnError)) {
		return "", err
	}
	return result.Status, nil
}
