package chaos

import (
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

var (
	seed   = flag.Uint64("chaos.seed", 1, "picks the strikes, the cells and the wakes, though not how they interleave")
	kills  = flag.Int("chaos.kills", 0, "how many times to kill; 0 is one round, which covers every crash point")
	agents = flag.Int("chaos.agents", 24, "how many agents work at once")
	pace   = flag.Duration("chaos.pace", 300*time.Millisecond, "the least time between two strikes")
	// Temporal alone may back off for a minute between attempts, and a crowd on few cores queues for longer.
	patience = flag.Duration("chaos.patience", 2*testenv.Timeout, "how long a wait may take before it counts as a hang")
)

func TestNothingRunsTwiceOrIsLostWhateverIsKilled(t *testing.T) {
	t.Parallel()
	if *kills > 0 { // So much evidence would take too long to tamper with.
		survive(t)
		return
	}
	assertCheckerSeesTampering(t)
}

// survive lands the plan's strikes on a new rig, and returns evidence in which the checker found nothing wrong.
func survive(t *testing.T) evidence {
	t.Helper()
	strikes := plan(*kills)
	began := time.Now()
	r := newRig(t, setup{agents: *agents, workers: 4, varied: true})
	r.attack(strikes, *pace)
	struck := time.Since(began)
	if t.Failed() {
		t.FailNow()
	}
	left := r.finish()
	v := left.check()

	t.Logf("seed %d, %d agents at once, %s of strikes and %s in all\n%s%s",
		*seed, *agents, struck.Round(time.Second), time.Since(began).Round(time.Second), describe(strikes), v)
	require.Empty(t, v.violations)
	gone := until(t.Context(), followInterval, func() bool { return len(r.kernels.live()) == 0 })
	assert.True(t, gone, "agents that have finished still hold kernels: %v", r.kernels.live())
	return left
}

// It is short, and runs ahead of the rest: as a fifth parallel test it would keep a long one waiting.
func TestCheckerFindsACellRunTwiceWithoutTheLedger(t *testing.T) {
	r := newRig(t, setup{agents: 1, workers: 1, noLedger: true})
	r.attack([]strike{{blow: killBoth, point: crashpoint.CellEnded}}, 0)
	assert.Contains(t, strings.Join(r.finish().check().violations, "\n"), "ran 2 times")
}

// plan returns rounds of strikes, each shuffled, that hold so many kills.
func plan(kills int) (strikes []strike) {
	dice := random("plan")
	for {
		for _, s := range round(dice) {
			strikes = append(strikes, s)
			if s.blow.kills() {
				if kills--; kills == 0 {
					return strikes
				}
			}
		}
		if kills < 0 {
			return strikes
		}
	}
}

func round(dice *rand.Rand) (strikes []strike) {
	add := func(times int, b blow, point crashpoint.Point) {
		for range times {
			delay := time.Duration(dice.Int64N(int64(100 * time.Millisecond)))
			strikes = append(strikes, strike{blow: b, point: point, delay: delay, runner: dice.IntN(2) == 0})
		}
	}
	for _, point := range crashpoint.All {
		add(1, killWorker, point)
		add(1, killKernel, point)
		add(1, killBoth, point)
	}
	for _, point := range crashpoint.FollowUps {
		add(1, killWorker, point)
	}
	// The other points of follow-ups are outside any cell or check, where a kernel has no part.
	add(1, killKernel, crashpoint.ToolMarked)
	add(1, killKernel, crashpoint.ToolEnded)
	add(1, killBoth, crashpoint.ToolEnded)
	add(1, killKernel, crashpoint.Checked)
	for _, point := range []crashpoint.Point{crashpoint.Claimed, crashpoint.Settled} {
		strikes = append(strikes, strike{blow: killWorker, point: point, child: true})
	}
	// Left to chance, a round may have no UNKNOWN cell with speech to hold.
	strikes = append(strikes, strike{blow: killKernel, point: crashpoint.CallRecorded, speaking: true})
	add(2, killWorker, anywhere)
	add(7, killKernel, anywhere)
	add(2, killEngine, anywhere)
	add(2, stopWorker, anywhere)
	add(1, stopEngine, anywhere)
	for _, point := range []crashpoint.Point{anywhere, crashpoint.Delivered, crashpoint.Begun, crashpoint.ToolMarked, crashpoint.ToolEnded, crashpoint.Settled} {
		add(1, terminateTurn, point)
	}
	add(2, cancelTurn, anywhere)
	strikes = append(strikes, strike{blow: cancelTurn, child: true})
	// Once each while it opens a session, asks the model, runs a cell and sees to a follow-up.
	add(1, freezeWorker, crashpoint.Claimed)
	add(1, freezeWorker, pick(dice, crashpoint.InboxRead, crashpoint.Answered))
	add(1, freezeWorker, pick(dice, crashpoint.KernelReady, crashpoint.Begun, crashpoint.Reviewed, crashpoint.CellEnded, crashpoint.Staged))
	add(1, freezeWorker, pick(dice, crashpoint.FollowUps...))
	dice.Shuffle(len(strikes), func(i, j int) { strikes[i], strikes[j] = strikes[j], strikes[i] })
	return strikes
}

func describe(strikes []strike) string {
	counts := map[string]int{}
	for _, s := range strikes {
		if s.point == anywhere {
			counts[string(s.blow)+", at random"]++
		} else {
			counts[string(s.blow)+", at a point"]++
		}
	}
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "%6d  %s\n", counts[kind], kind)
	}
	return text.String()
}

// random returns the seed's own sequence for a purpose.
func random(purpose string) *rand.Rand {
	hash := fnv.New64()
	hash.Write([]byte(purpose))
	return rand.New(rand.NewPCG(*seed, hash.Sum64()))
}

func pick[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }
