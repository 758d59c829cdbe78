package starter_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

var errDisk = errors.New("the disk is gone")

// failing is a store that fails halfway through each page.
type failing struct{ store.Store }

func (failing) Session(context.Context, string) (store.Session, error) {
	return store.Session{Head: 2}, nil
}

func (failing) Events(context.Context, string, int64, int) ([]store.Event, error) {
	return []store.Event{{Seq: 1}}, errDisk
}

func (failing) Rows(context.Context, string, int, int) ([]store.Run, error) {
	return []store.Run{{}}, errDisk
}

func TestAnErrorIsTheLastThingThatAnIteratorYields(t *testing.T) {
	client := starter.New(nil, failing{}, starter.Options{})
	var got []error
	for _, breaks := range []bool{true, false} {
		for _, err := range client.Events(t.Context(), "s", 0) {
			got = append(got, err)
			if breaks {
				break
			}
		}
		for _, err := range client.Rows(t.Context(), "b", 0) {
			got = append(got, err)
			if breaks {
				break
			}
		}
	}
	assert.Equal(t, []error{errDisk, errDisk, errDisk, errDisk}, got)
}

func TestReActOnceGivesAStoredResultOnlyForItsOwnInput(t *testing.T) {
	client, s := unattended(t)
	_, err := s.UpdateTrajectory(t.Context(), "once", func(run *store.Trajectory) error {
		run.Status, run.Result.FinalAnswer = api.StatusCompleted, "4"
		run.Input = store.Question{Query: "2+2?", Model: "a/b", KB: defaults.KB, MaxSteps: defaults.ReActSteps, MaxNewTokens: defaults.MaxNewTokens}
		return nil
	})
	require.NoError(t, err)
	result, err := client.ReActOnce(t.Context(), "once", api.ReActInput{Query: "2+2?"})
	require.NoError(t, err)
	assert.Equal(t, "4", result.FinalAnswer)

	put(t, s, store.Run{RunKey: store.RunKey{ID: "once"}}) // Now a start is refused, and so shows.
	for _, in := range []api.ReActInput{{Query: "3+3?"}, {Query: "2+2?", Model: "a/c"}, {Query: "2+2?", SystemPrompt: "Lie."}} {
		_, err := client.ReActOnce(t.Context(), "once", in)
		assert.ErrorIs(t, err, starter.ErrInvalid, in)
	}
}
