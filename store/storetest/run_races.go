package storetest

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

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
				if row, err = s.through(racer).TakeRow(s.ctx, "job", strconv.Itoa(racer)); err == nil {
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
