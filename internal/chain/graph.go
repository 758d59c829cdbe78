package chain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// graph says which tasks wait for which. It knows a task by its position in the chain.
type graph struct {
	// order has each task after all that it needs, and else the highest priority first.
	order []int
	// needs are the tasks whose results a task is given: those that it names, or else the one
	// before it in order.
	needs [][]int
	// after are the tasks that a task waits for itself. Through them it waits for the rest.
	after [][]int
}

func newGraph(tasks []api.Task) (graph, error) {
	g := graph{needs: make([][]int, len(tasks)), after: make([][]int, len(tasks))}
	for i, task := range tasks {
		for _, name := range task.Needs {
			need, err := find(tasks, i, name)
			if err != nil {
				return graph{}, err
			}
			if !slices.Contains(g.needs[i], need) {
				g.needs[i] = append(g.needs[i], need)
			}
		}
	}
	if err := g.sort(tasks); err != nil {
		return graph{}, err
	}

	var ends []int // The last task of each branch so far. A task with no needs waits for all of them.
	for place, i := range g.order {
		g.after[i] = g.needs[i]
		if tasks[i].Needs == nil && place > 0 {
			g.needs[i], g.after[i] = []int{g.order[place-1]}, slices.Clone(ends)
		}
		ends = append(slices.DeleteFunc(ends, func(end int) bool { return slices.Contains(g.after[i], end) }), i)
	}
	return g, nil
}

// find returns the task that the one at from means by name.
func find(tasks []api.Task, from int, name string) (int, error) {
	if i := slices.IndexFunc(tasks, func(t api.Task) bool { return t.ID == name }); i >= 0 {
		return i, nil
	}
	var found []int
	for i, task := range tasks {
		if task.TemplateName == name || task.Template != nil && task.Template.Name == name {
			found = append(found, i)
		}
	}
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(i int) bool { return i == from })
	}
	switch len(found) {
	case 0:
		var names []string
		for _, task := range tasks {
			names = append(names, task.Name())
		}
		return 0, invalid(label(tasks[from]), "it needs %.60q, which no task is called: use one of %s", name, strings.Join(names, ", "))
	case 1:
		return found[0], nil
	default:
		return 0, invalid(label(tasks[from]), "it needs %.60q, which %d tasks use: give them ids, and need those", name, len(found))
	}
}

func (g *graph) sort(tasks []api.Task) error {
	waiting := make([]int, len(tasks))
	for i := range waiting {
		waiting[i] = i
	}
	slices.SortStableFunc(waiting, func(a, b int) int { return cmp.Compare(priority(tasks[b]), priority(tasks[a])) })

	placed := make([]bool, len(tasks))
	unmet := func(i int) int { return slices.IndexFunc(g.needs[i], func(need int) bool { return !placed[need] }) }
	for len(waiting) > 0 {
		next := slices.IndexFunc(waiting, func(i int) bool { return unmet(i) < 0 })
		if next < 0 {
			return cycle(tasks, waiting[0], func(i int) int { return g.needs[i][unmet(i)] })
		}
		g.order = append(g.order, waiting[next])
		placed[waiting[next]] = true
		waiting = slices.Delete(waiting, next, next+1)
	}
	return nil
}

// cycle follows needs from a task until it comes round, and names the tasks of that circle.
func cycle(tasks []api.Task, i int, next func(int) int) error {
	var path []int
	for ; !slices.Contains(path, i); i = next(i) {
		path = append(path, i)
	}
	var names []string
	for _, member := range append(path[slices.Index(path, i):], i) {
		names = append(names, tasks[member].Name())
	}
	return invalid("needs", "there is a cycle, %s: take one of these out of its needs", strings.Join(names, " → "))
}

func priority(task api.Task) int {
	switch {
	case task.Priority != nil:
		return *task.Priority
	case task.Template != nil:
		return task.Template.Priority
	}
	return 0
}

// earlier returns, in order, every task that is sure to be done when task i starts.
func (g graph) earlier(i int) []int {
	awaited := make([]bool, len(g.order))
	for _, j := range slices.Backward(g.order) {
		if j == i || awaited[j] {
			for _, k := range g.after[j] {
				awaited[k] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(g.order), func(j int) bool { return !awaited[j] })
}

// Step is a task as a workflow sees it.
type Step struct {
	// Task is its position in the chain, from 0, and After has those of the tasks that it waits for.
	Task  int    `json:"task"`
	Name  string `json:"name"`
	After []int  `json:"after,omitempty"`
}

func (g graph) steps(tasks []api.Task) []Step {
	steps := make([]Step, len(g.order))
	for place, i := range g.order {
		steps[place] = Step{Task: i, Name: tasks[i].Name(), After: g.after[i]}
	}
	return steps
}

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
