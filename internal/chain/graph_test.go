package chain

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestTasksWaitForWhatTheyNeedOrElseForAllBeforeThem(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		// A task needs only those with a lower number, so there is no cycle.
		var tasks []api.Task
		for n := range rapid.IntRange(1, 8).Draw(t, "tasks") {
			task := api.Task{ID: fmt.Sprint(n), Priority: new(rapid.IntRange(-1, 1).Draw(t, "priority"))}
			if rapid.Bool().Draw(t, "has needs") {
				task.Needs = []string{}
				for _, other := range tasks {
					if rapid.Bool().Draw(t, "needs") {
						task.Needs = append(task.Needs, other.ID)
					}
				}
			}
			tasks = append(tasks, task)
		}
		tasks = rapid.Permutation(tasks).Draw(t, "listed")

		g, err := newGraph(tasks)

		require.NoError(t, err)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(g.order))), len(tasks))
		for place, i := range g.order {
			assert.Subset(t, g.order[:place], g.after[i])
			assert.Subset(t, g.earlier(i), g.needs[i])
			if tasks[i].Needs == nil {
				assert.Equal(t, g.order[:place], g.earlier(i))
			} else {
				assert.Len(t, g.after[i], len(tasks[i].Needs))
			}
			for _, later := range g.order[place+1:] {
				if tasks[later].Needs == nil {
					ahead := *tasks[i].Priority - *tasks[later].Priority
					assert.True(t, ahead > 0 || ahead == 0 && i < later, "%d runs before %d", i, later)
				}
			}
		}
	})
}

func TestBadNeedsAreRefusedByName(t *testing.T) {
	task := func(id, template string, needs ...string) api.Task {
		return api.Task{ID: id, TemplateName: template, Needs: needs}
	}
	for want, tasks := range map[string][]api.Task{
		"a cycle, b → c → b:":    {task("a", "", "b"), task("b", "", "c"), task("c", "", "b")},
		`"t", which 2 tasks use`: {task("a", "t"), task("b", "t"), task("c", "", "t")},
		"use one of a, b":        {task("a", ""), task("", "b", "z")},
	} {
		_, err := newGraph(tasks)
		assert.ErrorContains(t, err, want)
	}
}
