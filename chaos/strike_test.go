package chaos

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
)

const (
	// lanes is how many strikes lie in wait at once, so that a rare point holds up no other.
	lanes = 16
	// freezesAtOnce leaves some workers to overtake those that are frozen.
	freezesAtOnce = 2
	// freezeLimit ends a freeze that no other worker has made use of.
	freezeLimit = 30 * time.Second
)

// A blow is what is done, and to which process.
type blow string

const (
	killWorker   blow = "SIGKILL worker"
	killKernel   blow = "SIGKILL kernel"
	killBoth     blow = "SIGKILL worker and kernel"
	killEngine   blow = "SIGKILL engine"
	stopWorker   blow = "SIGTERM worker"
	stopEngine   blow = "SIGTERM engine"
	freezeWorker blow = "SIGSTOP worker"
	// These fall on a user's turn. A cancel waits at no point, but for a hold of that turn or of its child.
	terminateTurn blow = "terminate a turn"
	cancelTurn    blow = "cancel a turn"
)

func (b blow) kills() bool { return strings.HasPrefix(string(b), "SIGKILL") }

// A strike is a blow and its moment. It falls on the worker or the kernel of the next session to
// pass the point: while that is held there, or for [anywhere], a delay after it has gone on.
type strike struct {
	blow  blow
	point crashpoint.Point
	delay time.Duration
	// runner picks a kernel's runner, and not its supervisor.
	runner bool
	// child passes over the sessions that have no parent.
	child bool
	// speaking passes over the sessions whose cell is not sending speech that review confirms.
	speaking bool
}

// attack lands every strike, and starts at most one in each pace.
func (r *rig) attack(plan []strike, pace time.Duration) {
	if _, err := os.Stat(childrenFile(os.Getpid())); err != nil {
		testenv.Missing(r, "this system's /proc does not list a process's children")
	}
	strikes := make(chan strike)
	var attackers sync.WaitGroup
	defer attackers.Wait()
	defer close(strikes)
	ctx, abort := context.WithCancel(r.Context())
	r.Cleanup(abort)
	for range lanes {
		attackers.Go(func() {
			defer func() {
				if r.Failed() {
					abort()
				}
			}()
			for s := range strikes {
				if !r.land(ctx, s) {
					return
				}
			}
		})
	}
	for i, s := range plan {
		select {
		case strikes <- s:
			if (i+1)%50 == 0 {
				r.Logf("%s: strike %d of %d", time.Now().Format(time.TimeOnly), i+1, len(plan))
			}
			pause(ctx, pace)
		case <-ctx.Done():
			return
		}
	}
}

// land tries a strike on one session after another, until it finds its victims alive.
func (r *rig) land(attack context.Context, s strike) bool {
	if s.blow == freezeWorker {
		r.freezes <- struct{}{}
		defer func() { <-r.freezes }()
	}
	ctx, cancel := context.WithTimeout(attack, *patience)
	defer cancel()
	if s.blow == cancelTurn {
		if s.child {
			r.model.childHoldsWanted.Add(1)
			defer r.model.childHoldsWanted.Add(-1)
		}
		landed := until(ctx, followInterval/2, func() bool { return r.cancel(s.child) })
		assert.True(r, landed || attack.Err() != nil, "%s: no cancel closed a hold", s.blow)
		return landed
	}
	for {
		caught, ok := r.traps.await(ctx, s.point)
		if !ok {
			assert.Error(r, attack.Err(), "%s: no session reached the point %q", s.blow, s.point)
			return false
		}
		if r.hit(s, caught) {
			return true
		}
	}
}

func (r *rig) hit(s strike, caught catch) bool {
	defer caught.release()
	if s.child && sessionName.FindString(caught.session) == caught.session || s.speaking && !r.isSpeaking(caught.session) {
		return false
	}
	if s.point == anywhere {
		caught.release()
		time.Sleep(s.delay)
	}
	switch s.blow {
	case killKernel:
		return r.killKernel(caught.session, s.runner)
	case terminateTurn:
		return r.terminate(caught)
	case killEngine, stopEngine:
		r.restartEngine(s.blow == killEngine)
		return true
	}

	w := r.takeWorker(caught.worker)
	switch {
	case w == nil:
		return false
	case s.blow == freezeWorker:
		return r.freeze(w, caught.session, s.point)
	case s.blow == killBoth && !r.killKernel(caught.session, s.runner):
		r.returnWorker(w)
		return false
	case s.blow == stopWorker:
		r.drain(w)
	default:
		w.Kill()
		result := w.Wait(r)
		assert.Equal(r, -1, result.Code, "a worker ended before it was killed: %v", result)
	}
	r.startWorker()
	return true
}

// isSpeaking reports whether the last sign of a session is the start of a cell whose first call is such speech.
func (r *rig) isSpeaking(session string) bool {
	row, err := r.store.Session(r.Context(), session)
	if err != nil {
		return false
	}
	text, _ := os.ReadFile(r.tracePath(row.ID)) // It is not there until a cell has run.
	begun := lastBegun.FindSubmatch(text)
	if begun == nil {
		return false
	}
	c := r.model.cellOf(string(begun[1]))
	return c.call == "" && c.review == store.SpeechConfirmed
}

var lastBegun = regexp.MustCompile(`ran (\S+) \d+\n$`)

func (r *rig) killKernel(session string, runner bool) bool {
	row, err := r.store.Session(r.Context(), session)
	return err == nil && r.kernels.kill(r.Context(), row.ID, runner)
}

// freeze makes a zombie: it suspends a worker until another has moved the session on, and then
// lets it go on from where it was, late. It reports whether that came about.
func (r *rig) freeze(w *testenv.Process, session string, point crashpoint.Point) (overtaken bool) {
	defer r.returnWorker(w)
	w.Signal(r, syscall.SIGSTOP)
	defer w.Signal(r, syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(r.Context(), freezeLimit)
	defer cancel()
	before, err := r.store.Session(ctx, session)
	if err != nil || r.storeIsLocked() {
		return false
	}
	frozen := time.Now()
	return until(ctx, followInterval, func() bool {
		now, err := r.store.Session(ctx, session)
		// A turn moves on beside its follow-ups, whoever has them.
		return err == nil && now.Head > before.Head && (!slices.Contains(crashpoint.FollowUps, point) || r.followUpsDone(ctx, session, frozen))
	})
}

// followUpsDone reports whether all are done that the session had filed by some time.
func (r *rig) followUpsDone(ctx context.Context, session string, by time.Time) bool {
	followUps, err := r.client.FollowUps(ctx, session)
	return err == nil && !slices.ContainsFunc(followUps, func(e store.FollowUp) bool { return e.Stage != store.StageDone && e.CreatedAt.Before(by) })
}

// storeIsLocked is true of a worker that was frozen in the middle of a write. Nobody can overtake it.
func (r *rig) storeIsLocked() bool {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	return errors.Is(r.store.DeleteSession(ctx, "no such session"), context.DeadlineExceeded)
}
