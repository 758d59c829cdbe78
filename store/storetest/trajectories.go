package storetest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var trajectoryTests = []test{
	{"EveryFieldComesBackAndArgumentsKeepTheirSpelling", func(t *testing.T, s fixture) {
		want := fullTrajectory("run")
		written := s.revise("run", func(run *store.Trajectory) {
			assert.Equal(t, store.Trajectory{ID: "run"}, *run, "an absent one has only its id")
			*run = want
		})
		want.CreatedAt, want.UpdatedAt = written.CreatedAt, written.UpdatedAt
		assert.Equal(t, want, written)
		assert.Equal(t, want, s.trajectory("run"))
		page, err := s.Trajectories(s.ctx, "", 1)
		require.NoError(t, err)
		assert.Equal(t, []store.Trajectory{want}, page)

		cleared := s.revise("run", func(run *store.Trajectory) {
			assert.Equal(t, want, *run)
			*run = store.Trajectory{}
		})
		assert.Equal(t, store.Trajectory{ID: "run", CreatedAt: want.CreatedAt, UpdatedAt: cleared.UpdatedAt}, s.trajectory("run"))
	}},

	{"TheStoreSetsTheTimes", func(t *testing.T, s fixture) {
		meddle := func(run *store.Trajectory) { run.CreatedAt, run.UpdatedAt = instant, instant }
		first := s.revise("run", meddle)
		assert.WithinDuration(t, time.Now(), first.CreatedAt, time.Minute)
		assert.Equal(t, first.CreatedAt, first.UpdatedAt)

		nextMillisecond()
		second := s.revise("run", meddle)
		assert.Equal(t, first.CreatedAt, second.CreatedAt)
		assert.Greater(t, second.UpdatedAt, first.UpdatedAt)
	}},

	{"AChangeThatFailsWritesNothing", func(t *testing.T, s fixture) {
		refusal := errors.New("not yours")
		refuse := func(run *store.Trajectory) error {
			run.Owner = "thief"
			return refusal
		}
		_, err := s.UpdateTrajectory(s.ctx, "run", refuse)
		assert.Same(t, refusal, err)
		_, err = s.Trajectory(s.ctx, "run")
		assert.ErrorIs(t, err, store.ErrNotFound)

		written := s.revise("run", func(run *store.Trajectory) { run.Owner = "owner" })
		_, err = s.UpdateTrajectory(s.ctx, "run", refuse)
		assert.Same(t, refusal, err)
		assert.Equal(t, written, s.trajectory("run"))
	}},

	{"PagesAreInTheByteOrderOfIDs", func(t *testing.T, s fixture) {
		for _, id := range oddTexts {
			s.revise(id, func(*store.Trajectory) {})
		}
		want := slices.Sorted(slices.Values(oddTexts))
		assert.Equal(t, want, s.page("", len(want)+1))
		for i, id := range want {
			assert.True(t, slices.Equal(want[i+1:min(i+3, len(want))], s.page(id, 2)), "the page after %q", id)
		}
		assert.Empty(t, s.page("", 0))
	}},

	{"DeletingOneTakesNothingElseOfItsName", func(t *testing.T, s fixture) {
		s.claim("run", "owner")
		s.putRun(store.Run{RunKey: store.RunKey{ID: "run"}})
		s.revise("run", func(*store.Trajectory) {})
		s.revise("run2", func(*store.Trajectory) {})

		require.NoError(t, s.DeleteTrajectory(s.ctx, "run"))
		assert.ErrorIs(t, s.DeleteTrajectory(s.ctx, "run"), store.ErrNotFound)
		assert.Equal(t, []string{"run2"}, s.page("", 10))
		assert.Equal(t, []string{"run"}, s.listed("", 0))
		assert.Equal(t, "owner", s.session("run").Owner)
	}},

	{"ALargeOneComesBackWholeAndEndsItsPage", func(t *testing.T, s fixture) {
		s.revise("a", func(run *store.Trajectory) { run.Result.FinalAnswer = overSixteenMB() })
		s.revise("b", func(*store.Trajectory) {})
		page, err := s.Trajectories(s.ctx, "", 10)
		require.NoError(t, err)
		require.NotEmpty(t, page)
		assertWhole(t, page[0].Result.FinalAnswer)
		assert.Empty(t, page[1:])
		assert.Equal(t, []string{"b"}, s.page("a", 10))
	}},
}

func fullTrajectory(id string) store.Trajectory {
	return store.Trajectory{
		ID: id, Owner: "owner", Status: api.StatusRunning, Generations: 2, Calling: true, StartedBy: "attempt",
		Input: store.Question{
			Query: "q", SystemPrompt: "s", MaxSteps: 1000, MaxNewTokens: 5, KB: "kb", Model: "m", MCPTools: []string{"a/b"}, Purpose: "p",
		},
		Result: api.ReActResult{
			Completed: true, FinalAnswer: "a", LastGeneration: "g", Error: "e", Truncated: true,
			Steps: []api.ReActStep{{
				Step: 1, Generation: "g", ActionPrefix: "p", ActionLine: "l", ToolName: "t", Observation: "o\x00",
				ToolArgs: []byte(`{"z":1.0,"$a.b":9007199254740993,"m":["<&>",null]}`),
			}},
		},
		Usage:    api.Usage{Requests: 3, Unreported: 1},
		Failures: map[string]int{"$odd.kind": 1},
	}
}

func (s fixture) revise(id string, change func(*store.Trajectory)) store.Trajectory {
	written, err := s.UpdateTrajectory(s.ctx, id, func(run *store.Trajectory) error {
		change(run)
		return nil
	})
	require.NoError(s.t, err)
	return written
}

func (s fixture) trajectory(id string) store.Trajectory {
	run, err := s.Trajectory(s.ctx, id)
	require.NoError(s.t, err)
	return run
}

// page returns the ids in a page of trajectories.
func (s fixture) page(after string, limit int) (ids []string) {
	page, err := s.Trajectories(s.ctx, after, limit)
	require.NoError(s.t, err)
	for _, run := range page {
		ids = append(ids, run.ID)
	}
	return ids
}
