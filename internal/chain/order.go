package chain

import "github.com/dormouse/dormouse/api"

// InOrder returns a copy of tasks in the order in which they run, or as they are if they cannot run.
func InOrder(tasks []api.Task) []api.Task {
	ordered := append([]api.Task{}, tasks...)
	if g, err := newGraph(tasks); err == nil {
		for place, i := range g.order {
			ordered[place] = tasks[i]
		}
	}
	return ordered
}
