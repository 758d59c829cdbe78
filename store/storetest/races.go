package storetest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const racers = 16

// race calls f from many goroutines at once, and returns what each got.
func race[T any](f func(racer int) (T, error)) ([]T, []error) {
	results, errs := make([]T, racers), make([]error, racers)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range racers {
		wg.Go(func() {
			<-start
			results[i], errs[i] = f(i)
		})
	}
	close(start)
	wg.Wait()
	return results, errs
}

// agreed returns the one result that every racer must have got.
func agreed[T any](t *testing.T, f func(racer int) (T, error)) T {
	t.Helper()
	results, errs := race(f)
	require.NoError(t, errors.Join(errs...))
	for _, result := range results {
		require.Equal(t, results[0], result)
	}
	return results[0]
}

var raceTests = []test{
	{"RacingClaimsCreateOneSession", func(t *testing.T, s fixture) {
		id := agreed(t, func(racer int) (string, error) {
			claimed, err := s.Claim(s.ctx, "alice", strconv.Itoa(racer), store.Profile{})
			return claimed.ID, err
		})
		assert.Equal(t, id, s.session("alice").ID)
	}},

	{"OneAppendAtAHeadWins", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		results, errs := race(func(racer int) ([]store.Event, error) {
			return s.Append(s.ctx, store.Commit{Fence: fence, Op: strconv.Itoa(racer), Events: messages("one", "two")})
		})
		var won []store.Event
		for i, err := range errs {
			if err != nil {
				assert.ErrorIs(t, err, store.ErrConflict)
			}
			won = append(won, results[i]...)
		}
		assert.Len(t, won, 2)
		assert.Equal(t, won, s.transcript("alice"))
	}},

	{"AttemptsOfOneOperationAllGetTheWinnersEvents", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		won := agreed(t, func(int) ([]store.Event, error) { return s.Append(s.ctx, everything(fence, "op")) })
		assert.Equal(t, won, s.transcript("alice"))
		assert.Equal(t, 1, s.session("alice").Usage.Requests)
	}},

	{"OneKernelGetsTheExecution", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		won := agreed(t, func(racer int) (store.Execution, error) {
			return s.BeginExecution(s.ctx, fence, store.Execution{ID: "x", Kernel: strconv.Itoa(racer)})
		})
		assert.Equal(t, won.Kernel, s.session("alice").Kernel)
	}},

	{"OneReplyToACallStands", func(t *testing.T, s fixture) {
		s.begin(s.claim("alice", "run"), store.Execution{ID: "x"})
		won := agreed(t, func(racer int) (store.Call, error) {
			return s.RecordCall(s.ctx, "alice", "x", call(1, strconv.Itoa(racer)))
		})
		assert.Equal(t, []store.Call{won}, s.execution("alice", "x").Calls)
	}},

	{"ReadingWhileLettersArriveSeesEachOnce", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		want := []string{"shared"}
		for racer := range racers {
			want = append(want, strconv.Itoa(racer))
		}
		delivered := make(chan error, 1)
		go func() {
			_, errs := race(func(racer int) (int64, error) {
				return s.Deliver(s.ctx, "alice", []store.InboxMessage{message(strconv.Itoa(racer)), message("shared")})
			})
			delivered <- errors.Join(errs...)
		}()
		var seen []string
		for last := false; !last; {
			last = len(delivered) > 0
			var through int64
			for _, message := range s.inbox("alice") {
				seen, through = append(seen, message.Key), message.Seq
			}
			s.commit(&fence, store.Commit{ReadThrough: through})
		}
		require.NoError(t, <-delivered)
		assert.ElementsMatch(t, want, seen)
	}},

	{"NobodySeesHalfACommit", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		const commits = 30
		written := make(chan error, 1)
		go func() {
			var err error
			for step := 1; step <= commits && err == nil; step++ {
				_, err = s.Append(s.ctx, store.Commit{Fence: fence, Events: messages("one", "two"), State: &api.State{Step: step}})
				fence.Head += 2
			}
			written <- err
		}()
		for len(written) == 0 {
			session, length := s.session("alice"), len(s.transcript("alice"))
			assert.EqualValues(t, 2*session.Step, session.Head)
			assert.GreaterOrEqual(t, length, int(session.Head))
			assert.Zero(t, length%2)
		}
		require.NoError(t, <-written)
		assert.Len(t, s.transcript("alice"), 2*commits)
	}},

	{"CancellingMidCallLeavesTheStoreWorking", func(t *testing.T, s fixture) {
		_, errs := race(func(racer int) ([]store.Event, error) {
			session := strconv.Itoa(racer)
			if _, err := s.Claim(s.ctx, session, "run", store.Profile{}); err != nil {
				return nil, err
			}
			commit := store.Commit{Fence: store.Fence{Session: session, Run: "run"}, Op: "op", Events: messages("one", "two")}
			ctx, cancel := context.WithTimeout(s.ctx, time.Duration(racer*racer)*50*time.Microsecond)
			defer cancel()
			if _, err := s.Append(ctx, commit); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return nil, err
			}
			return s.Append(s.ctx, commit)
		})
		require.NoError(t, errors.Join(errs...))
		for racer := range racers {
			assert.Len(t, s.transcript(strconv.Itoa(racer)), 2)
		}
	}},
}

var runRaceTests = []test{
	{"RacingUpdatesLoseNothing", func(t *testing.T, s fixture) {
		for _, key := range bothKeys {
			agreed(t, func(racer int) (any, error) {
				_, err := s.through(racer).UpdateRun(s.ctx, key, func(run *store.Run) error {
					run.Chain.Usage.Requests++
					run.Ledger = append(run.Ledger, store.TaskLedger{Granted: racer})
					return nil
				})
				return nil, err
			})
			run := s.run(key)
			assert.Equal(t, racers, run.Chain.Usage.Requests)
			assert.Len(t, run.Ledger, racers)
		}
		assert.Equal(t, []string{"job"}, s.listed("", 0))
		assert.Equal(t, racers, s.tally("job").Usage.Requests)
	}},

	{"RacingUpdatesOfATrajectoryLoseNothing", func(t *testing.T, s fixture) {
		agreed(t, func(racer int) (any, error) {
			_, err := s.through(racer).UpdateTrajectory(s.ctx, "run", func(run *store.Trajectory) error {
				run.Generations++
				return nil
			})
			return nil, err
		})
		assert.Equal(t, racers, s.trajectory("run").Generations)
		assert.Equal(t, []string{"run"}, s.page("", 10))
	}},

	{"OneClaimOnARunWins", func(t *testing.T, s fixture) {
		key, errClaimed := store.RunKey{ID: "job"}, errors.New("claimed")
		s.putRun(store.Run{RunKey: key, Chain: api.Chain{Status: api.StatusPending}})
		results, errs := race(func(racer int) (store.Run, error) {
			return s.through(racer).UpdateRun(s.ctx, key, func(run *store.Run) error {
				if run.Claim != "" {
					return errClaimed
				}
				run.Claim = strconv.Itoa(racer)
				return nil
			})
		})
		var won []store.Run
		for i, err := range errs {
			if err == nil {
				won = append(won, results[i])
			} else {
				assert.ErrorIs(t, err, errClaimed)
			}
		}
		assert.Equal(t, []store.Run{s.run(key)}, won)
	}},

	{"RacingAddsKeepEachRowOnce", func(t *testing.T, s fixture) {
		agreed(t, func(racer int) (any, error) {
			rows := []store.Run{newRow("job", racer+1, api.StatusPending), newRow("job", racer+2, api.StatusPending)}
			return nil, s.through(racer).AddRows(s.ctx, rows)
		})
		assert.Equal(t, upTo(racers+1), numbers(s.rows("job")))
	}},

	{"EachRowIsTakenOnce", func(t *testing.T, s fixture) {
		const rows = 4 * racers
		s.addRows("job", slices.Repeat([]api.Status{api.StatusPending}, rows)...)
		taken, errs := race(func(racer int) (mine []int, err error) {
			for err == nil {
				var row store.Run
				row, err = s.through(racer).TakeRow(s.ctx, "job", strconv.Itoa(racer))
				if err == nil {
					mine = append(mine, row.Row)
					_, err = s.through(racer).UpdateRun(s.ctx, row.RunKey, func(row *store.Run) error {
						row.Chain.Status = api.StatusCompleted
						return nil
					})
				}
			}
			return mine, err
		})
		for _, err := range errs {
			require.ErrorIs(t, err, store.ErrNotFound)
		}
		assert.ElementsMatch(t, upTo(rows), slices.Concat(taken...))
		assert.Equal(t, api.Tally{Rows: rows, Completed: rows}, s.tally("job"))
	}},

	// An attempt that timed out may still be under way when the next one starts.
	{"AttemptsOfOneOwnerAllGetOneRow", func(t *testing.T, s fixture) {
		s.addRows("job", slices.Repeat([]api.Status{api.StatusPending}, racers)...)
		agreed(t, func(racer int) (int, error) {
			row, err := s.through(racer).TakeRow(s.ctx, "job", "owner")
			return row.Row, err
		})
		assert.Equal(t, api.Tally{Rows: racers, Running: 1}, s.tally("job"))
	}},

	{"AnUpdateDoesNotUndoATake", func(t *testing.T, s fixture) {
		s.addRows("job", slices.Repeat([]api.Status{api.StatusPending}, racers/2)...)
		agreed(t, func(racer int) (_ any, err error) {
			if racer < racers/2 {
				_, err = s.through(racer).TakeRow(s.ctx, "job", strconv.Itoa(racer))
				return nil, err
			}
			_, err = s.through(racer).UpdateRun(s.ctx, store.RunKey{ID: "job", Row: racer - racers/2 + 1}, func(row *store.Run) error {
				row.Chain.Usage.Requests++
				return nil
			})
			return nil, err
		})
		assert.Equal(t, api.Tally{Rows: racers / 2, Running: racers / 2, Usage: api.Usage{Requests: racers / 2}}, s.tally("job"))
	}},
}

// through returns the store that a racer uses: every other one has the twin, if there is one.
func (s fixture) through(racer int) store.Store {
	if s.twin != nil && racer%2 == 1 {
		return s.twin
	}
	return s.Store
}
