package agent

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
)

// Jobs start and end, kernels die, and acknowledgements are lost, so that outcomes repeat the ends.
func TestEachJobsEndIsRecordedOnceAndAsItWas(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var recorded jobs
		var inKernel kernel.Jobs
		var want []store.Job
		for pid := range 30 {
			outcome, sameKernel := kernel.Outcome{Status: kernel.Completed}, true
			switch choice := rapid.IntRange(0, 7).Draw(t, "choice"); {
			case choice == 0:
				for _, running := range inKernel.Running {
					want = append(want, store.Job{PID: running.PID, Lost: true})
				}
				inKernel = kernel.Jobs{}
				sameKernel = rapid.Bool().Draw(t, "dies in the cell")
				if sameKernel {
					outcome.Status = kernel.Unknown
				}
			case choice < 4 && len(inKernel.Running) > 0:
				i := rapid.IntRange(0, len(inKernel.Running)-1).Draw(t, "job")
				ended := store.Job{PID: inKernel.Running[i].PID, ExitStatus: new(choice)}
				want = append(want, ended)
				inKernel.Running = slices.Delete(inKernel.Running, i, i+1)
				inKernel.Ended = append(inKernel.Ended, ended)
			default:
				inKernel.Running = append(inKernel.Running, store.Job{PID: pid})
			}
			outcome.Jobs = inKernel
			if change := recorded.change(outcome, sameKernel); recorded.isChangedBy(change) {
				recorded = recorded.after(change)
			}
			if rapid.Bool().Draw(t, "acknowledged") {
				inKernel.Ended = nil
			}
			assert.ElementsMatch(t, inKernel.Running, recorded.Running)
		}
		assert.Equal(t, want, recorded.Ended)
	})
}
