package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/store"
)

// chainInput makes a run's input of a file or a name, and refuses what it can tell is wrong without
// starting an engine. The rows of a batch bring variables of their own, so none is missed there.
func (a *cli) chainInput(ctx context.Context, source string, f *chainFlags) (in api.ChainInput, _ error) {
	vars, err := f.readVars(source, a.settings.Encoding)
	if err != nil {
		return in, err
	}
	c, err := a.look(ctx)
	if err != nil {
		return in, err
	}
	defer c.Close()
	definition, err := a.findChain(ctx, c, source)
	if err != nil {
		return in, err
	}
	f.nameRun(definition)
	in = api.ChainInput{Chain: &definition, Vars: vars, Fresh: f.fresh, Encoding: string(a.settings.Encoding)}
	if f.each != "" {
		vars = nil
	}
	if in.Fresh || f.each != "" {
		for i := range definition.Tasks {
			definition.Tasks[i].Status = api.StatusPending
		}
	}
	if err := checkChain(ctx, c, definition, vars); err != nil {
		return in, err
	}
	if in.Model, err = a.flaggedModel(ctx, c, f.local); err != nil || in.Model != "" {
		return in, err
	}
	return in, a.fillModels(ctx, c, definition.Tasks)
}

// findChain reads a file if there is one of that name, and otherwise asks the store.
func (a *cli) findChain(ctx context.Context, c *connection, source string) (api.Chain, error) {
	if info, err := os.Stat(source); source == "-" || err == nil && !info.IsDir() || errors.Is(err, fs.ErrPermission) {
		return a.readChain(ctx, source)
	}
	definition, err := c.starter().Chain(ctx, source)
	if errors.Is(err, store.ErrNotFound) {
		return definition, usagef("there is no file %s, and no saved chain of that name: `dormouse chain ls` lists them", render.Quote(source))
	}
	return definition, err
}

// readChain reads a chain file, and makes it independent of this folder and of the user's Python,
// but for a class's validators: those the worker runs where they are.
func (a *cli) readChain(ctx context.Context, path string) (api.Chain, error) {
	definition, err := chainfile.ReadChain(path, a.settings.Encoding)
	if err != nil {
		return definition, usageError{err}
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return definition, err
	}
	here, _ := os.Getwd() // Without one, there is only the file's folder to look in.
	classes := map[pydantic.Class]pydantic.Description{}
	for i := range definition.Tasks {
		task := &definition.Tasks[i]
		if task.Template != nil {
			anchorTemplate(task.Template, folder)
		}
		class := pydantic.Class{Module: task.ResultModuleName, Name: task.ResultClassName}
		if class.Name == "" || task.ResultSchema != nil {
			continue
		}
		if classes[class].Schema == nil {
			source := pydantic.Source{Class: class, Python: a.settings.Python, Path: []string{folder, cmp.Or(here, folder)}}
			if classes[class], err = pydantic.Describe(ctx, source); err != nil {
				return definition, cmp.Or(ctx.Err(), usagef("%s: task %s: %w", path, task.Name(), err))
			}
		}
		task.ResultSchema, task.ResultValidators = classes[class].Schema, classes[class].Validators
		if task.ResultValidators == "" {
			continue
		}
		if task.ResultClassKey, err = pydantic.Permits(a.settings.DataDir).Add(classes[class].Source); err != nil {
			return definition, fmt.Errorf("let the worker import %s: %w", class.Module, err)
		}
	}
	return definition, nil
}

// anchorTemplate makes a scripted model's path absolute. It is taken from the folder of the file
// that names it if it is there, and else from the working folder.
func anchorTemplate(t *api.Template, folder string) {
	if t.Provider() != "scripted" {
		return
	}
	path := t.Model
	if t.Strategy == "" {
		path = strings.TrimPrefix(path, "scripted/")
	}
	if _, err := os.Stat(filepath.Join(folder, path)); err == nil && !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	t.Strategy, t.Model, _ = strings.Cut(app.AnchorScript("scripted/"+path), "/")
}

func checkChain(ctx context.Context, c *connection, definition api.Chain, vars api.Vars) error {
	err := chain.Check(definition, vars, func(name string) (api.Template, error) { return c.Store.Template(ctx, name) })
	if err != nil {
		return usageError{err}
	}
	return nil
}

// flaggedModel returns the model that replaces every task's, if there is one.
func (a *cli) flaggedModel(ctx context.Context, c *connection, f localFlags) (string, error) {
	if !a.settings.GivenAsFlag("model") && !f.Given() {
		return "", nil
	}
	return a.usableModel(ctx, c, f)
}

// usableModel returns the model of the settings, unless the embedded worker could not use it.
func (a *cli) usableModel(ctx context.Context, c *connection, f localFlags) (string, error) {
	model, err := a.app.PickModel(ctx, f.LocalFlags)
	if err != nil {
		return "", err
	}
	if a.settings.Address != "" || model == "" && c.Engine.Model != "" { // The worker has its own.
		return model, nil
	}
	return model, a.app.CheckModel(ctx, c.Conn, model)
}

// fillModels gives the model of the variable or the config file to the tasks that have none.
func (a *cli) fillModels(ctx context.Context, c *connection, tasks []api.Task) error {
	for i, task := range tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		if err := c.loadTemplate(ctx, &task); err != nil {
			return err
		}
		if task.Template.Model != "" {
			if err := a.app.PrepareListed(ctx, c.Conn, *task.Template); err != nil {
				return err
			}
			continue
		}
		model, err := a.usableModel(ctx, c, localFlags{})
		if err != nil || model == "" {
			return err
		}
		task.Template.Strategy, task.Template.Model, _ = strings.Cut(model, "/")
		tasks[i] = task
	}
	return nil
}

// loadTemplate gives a task the saved template that it names, unless it has its own.
func (c *connection) loadTemplate(ctx context.Context, task *api.Task) error {
	if task.Template != nil {
		return nil
	}
	saved, err := c.Store.Template(ctx, task.TemplateName)
	if err == nil {
		task.Template = &saved
	}
	return err
}

// connectChains is connect for a command that uses --python itself. An engine that it starts gets
// that setting too, and a worker that has another is no matter.
func (a *cli) connectChains(ctx context.Context) (*connection, error) {
	c, err := a.look(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if c.Temporal == nil {
		return a.connect(ctx)
	}
	return wrap(a.app.Without("python").Connect(ctx))
}
