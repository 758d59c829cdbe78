package chain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
)

// snapshot copies into c all that it names, so that no later edit reaches the run. Each name is
// looked up once, and so means the same to every task.
func (r *Runner) snapshot(ctx context.Context, c *api.Chain) error {
	prompts := memoize(func(id string) (*api.Prompt, error) { return r.prompt(ctx, id) })

	if err := embed(c, r.templates(ctx)); err != nil {
		return err
	}
	for i := range c.Tasks {
		if task := &c.Tasks[i]; task.Status != api.StatusCompleted {
			if err := snapshotTask(task, prompts); err != nil {
				return taskError(*task, err)
			}
		}
	}
	return nil
}

func snapshotTask(task *api.Task, prompts func(string) (*api.Prompt, error)) (err error) {
	t := task.Template
	t.SystemPromptSnapshot, err = prompts(t.SystemPromptID)
	if err != nil {
		return err
	}
	t.UserPromptSnapshot, err = prompts(t.UserPromptID)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(promptTexts(t), func(p promptText) bool { return p.role == llm.RoleUser }) {
		return errors.New("its prompts have no user message: give user_prompt_default or user_prompt_id")
	}
	for _, p := range []*api.Prompt{t.UserPromptSnapshot, t.SystemPromptSnapshot} {
		if task.ResultSchema == nil && p != nil {
			task.ResultSchema = p.ResultSchema
		}
	}
	return nil
}

// templates returns a function that asks the repository once for each name.
func (r *Runner) templates(ctx context.Context) func(name string) (api.Template, error) {
	return memoize(func(name string) (api.Template, error) {
		return lookUp(ctx, "the repository", r.Repository.Template, name)
	})
}

// prompt looks up a prompt, and returns nil for an empty id.
func (r *Runner) prompt(ctx context.Context, id string) (*api.Prompt, error) {
	if id == "" {
		return nil, nil
	}
	if r.Prompts == nil {
		return nil, fmt.Errorf("it names the prompt %.80q, and the worker has no prompt provider: set MLFLOW_TRACKING_URI, or prompts in its config file", id)
	}
	p, err := lookUp(ctx, "the prompt provider", r.Prompts.Prompt, id)
	return &p, err
}

// assignModels gives each task that has yet to run a provider that this worker has.
func (r *Runner) assignModels(tasks []api.Task, override string) error {
	for _, task := range tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		t := task.Template
		switch {
		case override != "":
			t.Strategy, t.Model, _ = strings.Cut(override, "/")
		case t.Model == "" && r.Model == "":
			return invalid(label(task), "it has no model: give its template a strategy and a model, or pass --model")
		case t.Model == "":
			t.Strategy, t.Model, _ = strings.Cut(r.Model, "/")
		case t.Strategy == "" && !strings.Contains(t.Model, "/"):
			return invalid(label(task), "model %.60q has no strategy: give one of %s", t.Model, r.strategies())
		case t.Strategy == "":
			t.Strategy, t.Model, _ = strings.Cut(t.Model, "/")
		}
		t.Strategy = r.providerName(t.Strategy)
		if r.Providers[t.Strategy] == nil {
			return invalid(label(task), "strategy %.60q is not a provider: use one of %s, or name it under providers in the worker's config file", t.Strategy, r.strategies())
		}
	}
	return nil
}

// providerName returns the worker's own name for a strategy.
func (r *Runner) providerName(strategy string) string {
	if r.Providers[strategy] != nil {
		return strategy
	}
	for _, name := range slices.Sorted(maps.Keys(r.Providers)) {
		if strings.EqualFold(name, strategy) {
			return name
		}
	}
	return Unalias(strategy)
}

// Unalias returns the provider that a strategy is another name for, or else the strategy. The other names
// are those of llm-unified-orchestrator.
func Unalias(strategy string) string {
	if strategy == "ollama-slim" || strategy == "gpt-oss" {
		return "ollama"
	}
	return strategy
}

func (r *Runner) strategies() string {
	return strings.Join(slices.Sorted(maps.Keys(r.Providers)), ", ")
}

// checkTools connects to each server, which is the only way to learn that a tool is there.
func (r *Runner) checkTools(ctx context.Context, run store.Run) error {
	checked := map[string]bool{}
	for _, task := range run.Chain.Tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(task.Template.MCPTools), func(name string) bool { return checked[name] })
		if len(names) == 0 {
			continue
		}
		tools := &toolbox.Set{Context: run.Context}
		if err := r.Toolbox.Connect(ctx, tools, tools, names); err != nil {
			return taskError(task, err)
		}
		tools.Close()
		for _, name := range names {
			checked[name] = true
		}
	}
	return nil
}

// lookUp asks a repository or a prompt provider for what a name stands for. Any error but a wrong name
// becomes a [job.DependencyError], so that the call is tried again.
func lookUp[V any](ctx context.Context, what string, get func(context.Context, string) (V, error), name string) (value V, err error) {
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	failure := recovering(what, func() error { value, err = get(ctx, name); return err })
	if failure == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, prompt.ErrInvalid) {
		return value, err
	}
	return value, &job.DependencyError{Cause: failure}
}

// taskError makes an error one in the task's input, unless it is a dependency's, which is tried again.
func taskError(task api.Task, err error) error {
	if errors.As(err, new(*job.DependencyError)) {
		return err
	}
	return invalid(label(task), "%v", err)
}

// memoize remembers each value that f has returned, but no error.
func memoize[K comparable, V any](f func(K) (V, error)) func(K) (V, error) {
	known := map[K]V{}
	return func(key K) (V, error) {
		if value, ok := known[key]; ok {
			return value, nil
		}
		value, err := f(key)
		if err == nil {
			known[key] = value
		}
		return value, err
	}
}
