package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// AddTemplates saves the templates in some files, and returns their names. It saves none unless every
// file is good.
func AddTemplates(ctx context.Context, a *app.App, paths ...string) (names []string, _ error) {
	var templates []api.Template
	source := map[string]string{}
	for _, path := range paths {
		found, err := chainfile.ReadTemplates(path, a.Settings.Encoding)
		if err != nil {
			return nil, app.Invalid(err)
		}
		for _, template := range found {
			if other, twice := source[template.Name]; twice {
				return nil, app.Invalidf("%s and %s both have a template %s: keep one", other, path, phrase.Quote(template.Name))
			}
			source[template.Name] = path
			anchorScript(&template, filepath.Dir(path))
			templates = append(templates, template)
		}
	}
	conn, err := a.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, template := range templates {
		if err := conn.Store.PutTemplate(ctx, template); err != nil {
			return nil, err
		}
		names = append(names, template.Name)
	}
	return names, nil
}

// AddChain checks the chain in a file, saves it, and returns its name.
func AddChain(ctx context.Context, a *app.App, path string) (string, error) {
	definition, err := readChain(ctx, a, path)
	if err != nil {
		return "", err
	}
	conn, err := a.Open(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := chains.Check(ctx, conn.Store, definition, nil); err != nil {
		return "", err
	}
	return definition.Name, conn.Store.PutChain(ctx, definition)
}

// findChain reads a file if there is one of that name, and otherwise asks the store.
func findChain(ctx context.Context, a *app.App, conn *app.Conn, source string) (api.Chain, error) {
	if info, err := os.Stat(source); source == "-" || err == nil && !info.IsDir() || errors.Is(err, fs.ErrPermission) {
		return readChain(ctx, a, source)
	}
	definition, err := conn.Starter().Chain(ctx, source)
	if errors.Is(err, store.ErrNotFound) {
		return definition, app.Invalidf("there is no file %s, and no saved chain of that name: `dormouse chain ls` lists them", phrase.Quote(source))
	}
	return definition, err
}

// readChain reads a chain file, and makes it independent of the working folder and of the user's Python.
// Only a class's validators stay where they are, and the worker is permitted to run them there.
func readChain(ctx context.Context, a *app.App, path string) (api.Chain, error) {
	definition, err := chainfile.ReadChain(path, a.Settings.Encoding)
	if err != nil {
		return definition, app.Invalid(err)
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
			anchorScript(task.Template, folder)
		}
		class := pydantic.Class{Module: task.ResultModuleName, Name: task.ResultClassName}
		if class.Name == "" || task.ResultSchema != nil {
			continue
		}
		described, known := classes[class]
		if !known {
			source := pydantic.Source{Class: class, Python: a.Settings.Python, Path: []string{folder, cmp.Or(here, folder)}}
			described, err = pydantic.Describe(ctx, source)
			if err != nil {
				return definition, cmp.Or(ctx.Err(), app.Invalidf("%s: task %s: %w", path, task.Name(), err))
			}
			classes[class] = described
		}
		task.ResultSchema, task.ResultValidators = described.Schema, described.Validators
		if task.ResultValidators == "" {
			continue
		}
		task.ResultClassKey, err = pydantic.Permits(a.Settings.DataDir).Add(described.Source)
		if err != nil {
			return definition, fmt.Errorf("let the worker import %s: %w", class.Module, err)
		}
	}
	return definition, nil
}

// anchorScript makes a scripted model's path absolute. The script is taken from the folder of the file
// that names it if it is there, and else from the working folder.
func anchorScript(t *api.Template, folder string) {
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

// Find returns the run or the batch with an id. Failing that, it returns the saved chain of that name, as a
// run with no id. With neither, the error wraps [store.ErrNotFound].
func Find(ctx context.Context, conn *app.Conn, id string) (store.Run, error) {
	run, err := conn.Starter().Run(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		run.Chain, err = conn.Store.Chain(ctx, id)
	}
	return run, err
}

// Remove ends and deletes what [Find] would return, and reports whether that was a run. It works on a full disk too.
func Remove(ctx context.Context, a *app.App, id string) (wasRun bool, err error) {
	err = a.WithDiskReserve(func() error {
		wasRun, err = remove(ctx, a, id)
		return err
	})
	return wasRun, err
}

func remove(ctx context.Context, a *app.App, id string) (wasRun bool, _ error) {
	if err := a.CheckNoOutsideWorker(ctx); err != nil {
		return false, err
	}
	conn, err := a.ReachRun(ctx, id)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if _, err := conn.Store.Run(ctx, store.RunKey{ID: id}); err == nil {
		conn = a.ReachHistories(ctx, conn)
		defer conn.Close()
	}
	if err := a.Deleter(conn).RemoveRun(ctx, id); !errors.Is(err, store.ErrNotFound) {
		return true, err
	}
	return false, conn.Store.DeleteChain(ctx, id)
}

// Trajectories returns every ReAct run, the latest first, without its system prompt and its steps.
func Trajectories(ctx context.Context, s store.Store) (runs []store.Trajectory, _ error) {
	for run, err := range export.Runs(ctx, s) {
		if err != nil {
			return nil, err
		}
		run.Input.SystemPrompt = ""
		run.Result.Steps, run.Result.LastGeneration = nil, ""
		runs = append(runs, run)
	}
	slices.SortStableFunc(runs, func(a, b store.Trajectory) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	return runs, nil
}
