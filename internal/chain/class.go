package chain

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// classOf says where the worker finds a task's Pydantic class.
func (r *Runner) classOf(task api.Task) (pydantic.Source, error) {
	if source, err := r.Permits.Find(task.ResultClassKey); !errors.Is(err, fs.ErrNotExist) {
		return source, err
	}
	if pydantic.Allowed(r.ResultModules, task.ResultModuleName) {
		class := pydantic.Class{Module: task.ResultModuleName, Name: task.ResultClassName}
		return pydantic.Source{Class: class, Python: r.Python, Path: r.ResultPath}, nil
	}
	why := ""
	if task.ResultValidators != "" {
		why = ", and so cannot run the validators of " + task.ResultClassName
	}
	return pydantic.Source{}, fmt.Errorf("the worker may not import %.80q%s: list it under result_modules in the worker's config file, "+
		"or give result_schema in place of the class", task.ResultModuleName, why)
}

// loadClasses imports the class of each task that has yet to run, for its schema and its validators.
func (r *Runner) loadClasses(ctx context.Context, tasks []api.Task) error {
	loaded := map[[3]string]pydantic.Description{}
	for i := range tasks {
		task := &tasks[i]
		if task.Status == api.StatusCompleted || task.ResultClassName == "" {
			continue
		}
		source, err := r.classOf(*task)
		if err != nil && task.ResultSchema != nil && task.ResultValidators == "" {
			continue // The schema says all that the class does.
		}
		name := [3]string{task.ResultClassKey, task.ResultModuleName, task.ResultClassName}
		described, known := loaded[name]
		if err == nil && !known {
			described, err = r.classes.Load(ctx, source)
		}
		if err != nil {
			return taskError(*task, err)
		}
		loaded[name] = described
		task.ResultValidators = described.Validators
		if task.ResultSchema == nil {
			task.ResultSchema = described.Schema
		}
	}
	return nil
}

// validate runs the validators of the task's class on a result that fits its schema. It returns what
// [attempt.judge] does.
func (a *attempt) validate(ctx context.Context, message llm.Message, result string) (string, *store.Reply, error) {
	if a.task().ResultValidators == "" {
		return result, nil, nil
	}
	source, err := a.classOf(a.task())
	var verdict pydantic.Verdict
	if err == nil {
		verdict, err = a.classes.Validate(ctx, source, result)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return "", nil, err
	case err != nil:
		return "", nil, &ResultError{job.Clip(err.Error(), job.PreviewBytes)}
	case verdict.Problem != "":
		return "", &store.Reply{
			Model: a.model(), Content: message.Content, Reasoning: message.Reasoning, Extra: message.Extra,
			Rejected: job.Clip(verdict.Problem, job.PreviewBytes),
		}, nil
	}
	return verdict.Value, nil, nil
}
