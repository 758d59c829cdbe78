package chaos

import (
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
)

var (
	clusterAgents = flag.Int("cluster.agents", 9, "how many agents work at once on the three hosts")
	clusterRounds = flag.Int("cluster.rounds", 1, "how often each host and server is struck")
)

func TestAgentsGoOnElsewhereWhateverHostOrServerFails(t *testing.T) {
	t.Parallel()
	f := newFleet(t, *clusterAgents)
	dice := random("fleet")
	// The first round has the points that matter most: a pause just before a cell is sent, and a loss of
	// a cell that has run.
	pauseAt, loseAt := crashpoint.Begun, crashpoint.CellEnded
	for range *clusterRounds {
		f.strike("pause one host and lose another", func() { f.pauseWorker(pauseAt) }, func() { f.loseHost(loseAt) })
		killAt := pick(dice, crashpoint.All...)
		f.strike("kill one worker and roll another", func() { f.killWorker(killAt) }, f.rollWorker)
		// On a busy machine, every other blow may fall on sessions whose snapshots are behind.
		f.strike("lose a host that has just saved a session", func() { f.loseHost(crashpoint.SnapshotSaved) })
		f.strike("kill Temporal and MongoDB", func() { f.crash("temporal") }, func() { f.crash("mongo") })
		pauseAt = pick(dice, crashpoint.KernelReady, crashpoint.Begun, crashpoint.Reviewed, crashpoint.CellEnded)
		loseAt = pick(dice, crashpoint.Begun, crashpoint.CellEnded, crashpoint.ResultRecorded)
	}
	f.strike("finish")
	left := f.finish()
	v := left.check()

	t.Logf("seed %d, %d agents at once, %d rounds, %s in all\n%s", *seed, *clusterAgents, *clusterRounds, f.age(), v)
	require.Empty(t, v.violations)
	assert.Positive(t, v.carried, "no agent took its variables and files to another host")
	assert.NotEmpty(t, left.check(loseFiles).violations, "the checker missed files that were lost")
}

// strike lets the agents get on, and then lands some blows together.
func (f *fleet) strike(what string, blows ...func()) {
	f.awaitRequests(max(20, *clusterAgents))
	f.Logf("%s: %s", f.age(), what)
	var landing sync.WaitGroup
	for _, blow := range blows {
		landing.Go(blow)
	}
	if landing.Wait(); f.Failed() {
		f.FailNow()
	}
}

func (f *fleet) age() time.Duration { return time.Since(f.began).Round(time.Second) }

// loseFiles makes it seem that each cell began in an empty workspace.
func loseFiles(a *audit) {
	tallies := map[string]int{}
	for token := range a.trace.tallies {
		tallies[token] = 1
	}
	a.trace.tallies = tallies
}
