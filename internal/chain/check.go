package chain

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/text/placeholder"
	"github.com/dormouse/dormouse/store"
)

// Check reports what would keep any worker from running a chain: a missing template, a cycle, a bad
// schema or, unless vars is nil, a missing variable. It lets pass what only a worker can know, such
// as the text behind a prompt's id.
func Check(c api.Chain, vars api.Vars, templates func(name string) (api.Template, error)) error {
	if err := c.Validate(); err != nil {
		return invalid("chain", "%v", err)
	}
	if err := embed(&c, templates); err != nil {
		return err
	}
	g, err := check(c)
	if err != nil || vars == nil {
		return err
	}
	missing, err := findMissing(Previous{}, g, c.Tasks, vars)
	return cmp.Or(err, missing.err(vars))
}

// embed gives c tasks of its own, each with its own copy of its template, and checks what they say.
func embed(c *api.Chain, templates func(name string) (api.Template, error)) error {
	c.Tasks = slices.Clone(c.Tasks)
	for i := range c.Tasks {
		task := &c.Tasks[i]
		var (
			template api.Template
			err      error
		)
		if task.Template != nil {
			template = *task.Template
		} else {
			template, err = templates(task.TemplateName)
		}
		switch missing := errors.Is(err, store.ErrNotFound); {
		case missing && task.Status == api.StatusCompleted:
			continue
		case missing:
			return invalid(label(*task), "there is no template %.60q: add it with `dormouse template add`, or give it under template", task.TemplateName)
		case err != nil:
			return err
		}
		task.TemplateName = cmp.Or(task.TemplateName, template.Name, task.ID)
		template.Name = cmp.Or(template.Name, task.TemplateName)
		task.Template = &template
		if err := template.Validate(); err != nil {
			return invalid(label(*task), "template: %v", err)
		}
		// A class's schema may have any key, and a resumed run is past this check.
		if task.ResultSchema != nil && task.ResultClassName == "" && task.Status != api.StatusCompleted {
			if err := schema.Validate(task.ResultSchema); err != nil {
				return invalid(label(*task), "result_schema: %v", err)
			}
		}
	}
	return nil
}

// check returns the graph of a chain that has its templates, if its schemas compile.
func check(c api.Chain) (graph, error) {
	for _, task := range c.Tasks {
		if task.ResultSchema == nil {
			continue
		}
		if _, err := schema.Compile(task.ResultSchema); err != nil {
			return graph{}, invalid(label(task), "result_schema: %v", err)
		}
	}
	return newGraph(c.Tasks)
}

// missingVars maps each variable that is missing to the first task that places it.
type missingVars map[string]string

// findMissing finds the variables that tasks which have yet to run will miss.
func findMissing(builder ContextBuilder, g graph, tasks []api.Task, vars api.Vars) (missingVars, error) {
	w := missingVars{}
	for _, i := range slices.Backward(g.order) {
		if tasks[i].Status == api.StatusCompleted {
			continue
		}
		s, err := newScope(builder, g, tasks, i, vars)
		if err != nil {
			return nil, err
		}
		_, missing := s.values(placeholders(tasks[i].Template, placeholder.Required))
		for _, name := range missing {
			w[name] = tasks[i].Name()
		}
	}
	return w, nil
}

// err names the missing variables, or is nil if there are none.
func (w missingVars) err(given api.Vars) error {
	if len(w) == 0 {
		return nil
	}
	var missing []string
	names := slices.Sorted(maps.Keys(w))
	for _, name := range names {
		missing = append(missing, "{"+name+"} in task "+w[name])
	}
	has := ""
	if len(given) > 0 {
		has = " (there is only " + strings.Join(slices.Sorted(maps.Keys(given)), ", ") + ")"
	}
	advice := "give it with --var " + names[0] + "=… or under vars, or write {{" + names[0] + "}} for the braces themselves"
	if strings.HasSuffix(names[0], resultSuffix) {
		advice = "a task sees only the results of tasks that it waits for, so check its priority and its needs"
	}
	return invalid("vars", "missing variable: there is no value for %s%s: %s", strings.Join(missing, ", "), has, advice)
}
