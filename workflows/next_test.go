package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestNextAction(t *testing.T) {
	tests := []struct {
		name   string
		state  state
		action action
		status api.Status
	}{
		{"a run begins by opening its session", state{}, open, ""},
		{"a cancelled run opens too, so that it can settle", state{cancelled: true}, open, ""},
		{"wakes are read before each decision", state{last: step, opened: true, idle: true}, readWakes, ""},
		{"and after an end that a late wake undid", state{last: end, opened: true}, readWakes, ""},
		{"an error ends the turn at once", state{last: step, stopped: api.StatusTimeout, asleep: true}, end, api.StatusTimeout},
		{"a lost session is opened again", state{last: step, asleep: true}, open, ""},

		{"children start before a wait", state{last: step, opened: true, children: childrenToStart, asleep: true}, startChildren, ""},
		{"a cancelled turn starts no child", state{last: step, opened: true, children: childrenToStart, cancelled: true}, readWakes, ""},
		{"a cell's wait begins", state{last: step, opened: true, asleep: true}, sleep, ""},
		{"a wait that is over leads to its wake", state{last: sleep, opened: true}, readWakes, ""},
		{"a wait with a long history goes on in a new run", state{last: sleep, opened: true, asleep: true}, continueAsNew, ""},

		{"a model with something to answer is asked", state{last: readWakes, opened: true, stepsLeft: 1}, step, ""},
		{"also while its children run", state{last: readWakes, opened: true, stepsLeft: 1, children: childrenRunning, holds: true}, step, ""},
		{"a cancel beats new settings", state{last: readWakes, cancelled: true, stepsLeft: 1}, end, api.StatusCancelled},
		{"new settings apply before the step", state{last: readWakes, stepsLeft: 1}, open, ""},
		{"no step is left", state{last: readWakes, opened: true, historyLong: true}, end, api.StatusExhausted},
		{"a long history goes on in a new run", state{last: readWakes, opened: true, stepsLeft: 1, historyLong: true}, continueAsNew, ""},

		{"an idle turn completes, even on its last step", state{last: readWakes, opened: true, idle: true, historyLong: true}, end, api.StatusCompleted},
		{"it waits for children before any reminder", state{last: readWakes, opened: true, idle: true, children: childrenRunning, reminderDue: true}, prepareWait, ""},
		{"but not after runtime.finish", state{last: readWakes, opened: true, idle: true, children: childrenRunning, finished: true}, end, api.StatusCompleted},
		{"it waits for its holds all the same", state{last: readWakes, opened: true, idle: true, holds: true, finished: true}, prepareWait, ""},
		{"it is reminded before it completes", state{last: readWakes, opened: true, idle: true, reminderDue: true}, remind, ""},
		{"a reminder is answered in the same run", state{last: remind, opened: true, historyLong: true}, step, ""},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			action, status := next(test.state)
			assert.Equal(t, test.action, action)
			assert.Equal(t, test.status, status)
		})
	}
}

func TestTurnCompletesOnlyWhenItIsIdleAndHasJustReadItsWakes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
		s := state{
			last:      rapid.SampledFrom([]action{readWakes, readWakes, open, startChildren, sleep, prepareWait, remind, step, end}).Draw(t, "last"),
			children:  rapid.SampledFrom([]children{noChildren, childrenRunning, childrenToStart}).Draw(t, "children"),
			stepsLeft: rapid.IntRange(0, 1).Draw(t, "stepsLeft"),
			cancelled: flag("cancelled"), opened: flag("opened"), asleep: flag("asleep"), holds: flag("holds"),
			idle: flag("idle"), finished: flag("finished"), reminderDue: flag("reminderDue"), historyLong: flag("historyLong"),
		}
		action, status := next(s)
		require.Equal(t, action == end, status != "", "only an end has a status")
		if status == api.StatusCompleted {
			require.True(t, s.last == readWakes && s.idle && s.opened && !s.holds && !s.cancelled)
		}
		if action == step && s.last != remind {
			require.True(t, s.last == readWakes && s.opened && s.stepsLeft > 0 && !s.cancelled)
		}
	})
}
