package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// bothKeys name a run and a row, which UpdateRun and Run treat alike.
var bothKeys = []store.RunKey{{ID: "job"}, {ID: "job", Row: 7}}

var runTests = []test{
	{"AnAbsentRunComesToChangeWithOnlyItsKey", func(t *testing.T, s fixture) {
		for _, key := range bothKeys {
			s.assertAbsent(key)
			s.update(key, func(run *store.Run) { assert.Equal(t, store.Run{RunKey: key}, *run) })
			assert.Equal(t, store.Run{RunKey: key}, timeless(s.run(key)))
		}
	}},

	{"EveryFieldOfARunComesBack", func(t *testing.T, s fixture) {
		for _, key := range bothKeys {
			written := s.putRun(fullRun(key))
			assert.Equal(t, fullRun(key), timeless(written))
			assert.Equal(t, written, s.run(key))
			s.update(key, func(run *store.Run) { assert.Equal(t, written, *run) })

			s.putRun(store.Run{RunKey: key})
			assert.Equal(t, store.Run{RunKey: key}, timeless(s.run(key)), "what a change clears is gone")
		}
	}},

	{"TheStoreSetsTheTimes", func(t *testing.T, s fixture) {
		for _, key := range bothKeys {
			meddle := func(run *store.Run) { run.CreatedAt, run.UpdatedAt = instant, instant }
			first := s.update(key, meddle)
			assert.WithinDuration(t, time.Now(), first.CreatedAt, time.Minute)
			assert.Equal(t, time.UTC, first.CreatedAt.Location())
			assert.Equal(t, first.CreatedAt, first.UpdatedAt)

			nextMillisecond()
			second := s.update(key, meddle)
			assert.Equal(t, first.CreatedAt, second.CreatedAt)
			assert.Greater(t, second.UpdatedAt, first.UpdatedAt)
			assert.Equal(t, second, s.run(key))
		}
	}},

	{"AChangeThatFailsWritesNothing", func(t *testing.T, s fixture) {
		refusal := errors.New("not yours")
		refuse := func(run *store.Run) error {
			run.Owner = "thief"
			return refusal
		}
		for _, key := range bothKeys {
			_, err := s.UpdateRun(s.ctx, key, refuse)
			assert.Same(t, refusal, err)
			s.assertAbsent(key)

			written := s.putRun(fullRun(key))
			_, err = s.UpdateRun(s.ctx, key, refuse)
			assert.Same(t, refusal, err)
			assert.Equal(t, written, s.run(key))
		}
	}},

	{"AListHasTheSummariesOfRunsAndNoRows", func(t *testing.T, s fixture) {
		s.putRun(fullRun(store.RunKey{ID: "job", Row: 1}))
		s.putRun(fullRun(store.RunKey{ID: "only rows", Row: 1}))
		run := s.putRun(fullRun(store.RunKey{ID: "job"}))
		for _, model := range []string{run.Model, ""} {
			run = s.update(run.RunKey, func(run *store.Run) { run.Model = model })
			for _, status := range []api.Status{"", run.Chain.Status} {
				summaries, err := s.Runs(s.ctx, status, 0)
				require.NoError(t, err)
				assert.Equal(t, []store.RunSummary{run.Summary()}, summaries)
			}
		}
	}},

	{"AQueueIsByPriorityThenAgeAndTheWholeListIsNewestFirst", func(t *testing.T, s fixture) {
		for _, run := range []struct {
			id       string
			priority int
		}{{"m", 0}, {"low", -1}, {"z", 0}, {"ten", 10}, {"a", 0}, {"nine", 9}, {"done", 99}} {
			nextMillisecond()
			s.putRun(store.Run{RunKey: store.RunKey{ID: run.id}, Chain: api.Chain{Status: api.StatusPending, Priority: run.priority}})
		}
		s.update(store.RunKey{ID: "done"}, func(run *store.Run) { run.Chain.Status = api.StatusCompleted })
		s.update(store.RunKey{ID: "m"}, func(run *store.Run) { run.Claim = "an update keeps its age" })

		assert.Equal(t, []string{"ten", "nine", "m", "z", "a", "low"}, s.listed(api.StatusPending, 0))
		assert.Equal(t, []string{"ten", "nine", "m"}, s.listed(api.StatusPending, 3))
		assert.Equal(t, []string{"done"}, s.listed(api.StatusCompleted, 5))
		assert.Empty(t, s.listed(api.StatusFailed, 0))
		assert.Equal(t, []string{"done", "nine", "a", "ten", "z", "low", "m"}, s.listed("", 0))
		assert.Equal(t, []string{"done", "nine"}, s.listed("", 2))

		s.update(store.RunKey{ID: "low"}, func(run *store.Run) { run.Chain.Priority = 11 })
		assert.Equal(t, []string{"low"}, s.listed(api.StatusPending, 1))
	}},

	{"DeletingARunTakesItsRowsAndBlobsAndNothingElse", func(t *testing.T, s fixture) {
		fill(s, "job")
		session := survey(s, "job")
		var hash string
		for _, id := range []string{"job", "job2"} {
			s.putRun(fullRun(store.RunKey{ID: id}))
			s.addRows(id, api.StatusPending, api.StatusCompleted)
			hash = s.put(store.RunBlobs(id), []byte("input"))
		}
		require.NoError(t, s.DeleteRun(s.ctx, "job"))

		s.assertAbsent(store.RunKey{ID: "job"})
		assert.Empty(t, s.rows("job"))
		assert.Zero(t, s.tally("job"))
		_, err := s.Blob(s.ctx, store.RunBlobs("job"), hash)
		assert.ErrorIs(t, err, store.ErrNotFound)
		assert.ErrorIs(t, s.DeleteRun(s.ctx, "job"), store.ErrNotFound)

		assert.Equal(t, session, survey(s, "job"))
		assert.Equal(t, []string{"job2"}, s.listed("", 0))
		assert.Len(t, s.rows("job2"), 2)
		assert.Equal(t, "input", string(s.blob(store.RunBlobs("job2"), hash)))
	}},

	{"AnyOnePartOfARunIsEnoughToDelete", func(t *testing.T, s fixture) {
		s.putRun(store.Run{RunKey: store.RunKey{ID: "run"}})
		s.addRows("rows", api.StatusPending)
		s.put(store.RunBlobs("blob"), []byte("input"))
		for _, id := range []string{"run", "rows", "blob"} {
			assert.NoError(t, s.DeleteRun(s.ctx, id), id)
			assert.ErrorIs(t, s.DeleteRun(s.ctx, id), store.ErrNotFound, id)
		}
	}},

	{"OddIDsAndOwnersAreDistinct", func(t *testing.T, s fixture) {
		for _, text := range oddTexts {
			s.putRun(store.Run{RunKey: store.RunKey{ID: text}, Chain: api.Chain{Name: text}, Owner: text, Claim: text})
			s.addRows(text, api.StatusPending)
		}
		assert.ElementsMatch(t, oddTexts, s.listed("", 0))
		for i, text := range oddTexts {
			run := s.run(store.RunKey{ID: text})
			assert.Equal(t, []string{text, text, text, text}, []string{run.ID, run.Chain.Name, run.Owner, run.Claim})
			assert.Equal(t, api.Tally{Rows: 1}, s.tally(text))
			require.NoError(t, s.DeleteRun(s.ctx, text))

			require.NoError(t, s.AddRows(s.ctx, []store.Run{newRow("batch", i+1, api.StatusPending)}))
			taken := s.take("batch", text)
			assert.Equal(t, []any{i + 1, text}, []any{taken.Row, taken.Owner})
		}
	}},

	{"ALargeRunComesBackWholeAndCanShrink", func(t *testing.T, s fixture) {
		key := store.RunKey{ID: "job"}
		written := s.putRun(store.Run{RunKey: key, Chain: api.Chain{Tasks: []api.Task{{TemplateName: "t", Result: overSixteenMB()}}}})
		summaries, err := s.Runs(s.ctx, "", 0)
		require.NoError(t, err)
		assert.Equal(t, []store.RunSummary{written.Summary()}, summaries)

		s.update(key, func(run *store.Run) {
			assertWhole(t, run.Chain.Tasks[0].Result)
			run.Chain.Tasks[0].Result = "small"
		})
		assert.Len(t, s.run(key).Chain.Tasks[0].Result, len("small"))
	}},
}

// nextMillisecond waits for the clock to move by as much as any back end can tell.
func nextMillisecond() { time.Sleep(time.Millisecond) }

func timeless(run store.Run) store.Run {
	run.CreatedAt, run.UpdatedAt = time.Time{}, time.Time{}
	return run
}

func (s fixture) update(key store.RunKey, change func(*store.Run)) store.Run {
	written, err := s.UpdateRun(s.ctx, key, func(run *store.Run) error {
		change(run)
		return nil
	})
	require.NoError(s.t, err)
	return written
}

func (s fixture) putRun(run store.Run) store.Run {
	return s.update(run.RunKey, func(stored *store.Run) { *stored = run })
}

func (s fixture) run(key store.RunKey) store.Run {
	run, err := s.Run(s.ctx, key)
	require.NoError(s.t, err)
	return run
}

func (s fixture) assertAbsent(key store.RunKey) {
	_, err := s.Run(s.ctx, key)
	assert.ErrorIs(s.t, err, store.ErrNotFound)
}

// listed returns the ids in a list of runs.
func (s fixture) listed(status api.Status, limit int) (ids []string) {
	summaries, err := s.Runs(s.ctx, status, limit)
	require.NoError(s.t, err)
	for _, summary := range summaries {
		ids = append(ids, summary.ID)
	}
	return ids
}
