// Package runs plans, starts and follows the runs of chains, batches and ReAct loops, and keeps saved chains
// and templates. Planning reads the user's files and refuses what it can before an engine starts. A
// [Client] takes the planned work, which a caller that has no files can make itself.
//
// The package prints nothing, and does none of a run's own work: packages chain and react do, on a worker.
package runs

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Request is what a user asks of a chain's run.
type Request struct {
	// ID is the run's. A new run with none gets one.
	ID string
	// Source is a chain's file, or else a saved chain's name, or else an earlier run's id.
	Source    string
	Variables chainfile.Variables
	Context   api.Context
	Local     app.LocalFlags
	// Fresh keeps nothing that has completed under the id.
	Fresh bool
	// Each is a file of rows or a folder of files, which makes the run a batch. Sheet picks one of a workbook's.
	Each, Sheet string
	// Concurrency is how many rows run at once, or 0 for the batch's own or the default.
	Concurrency int
	// Budget and Limit are a batch's, as in [api.BatchInput].
	Budget api.Budget
	Limit  int
	// Out is where the results go, which is no row even if it lies in the folder.
	Out outfile.Path
}

// Inputs returns the paths that planning the request may read.
func (r Request) Inputs() []string { return append(r.Variables.Inputs(), r.Source, r.Each) }

// Work is a chain's run or a batch that is ready to start.
type Work struct {
	ID    string
	Input api.ChainInput
	// Attachments are the pictures and PDFs that the input's variables stand for.
	Attachments []llm.Attachment

	Batch       bool
	Concurrency int
	Budget      api.Budget
	Limit       int
	// Rows is nil for a batch that goes on with the rows that it has.
	Rows iter.Seq2[chainfile.Row, error]

	rowsFile io.Closer
}

// Close closes the file of rows, if planning opened one.
func (w Work) Close() {
	if w.rowsFile != nil {
		_ = w.rowsFile.Close() // It was only read.
	}
}

// Plan makes the work of a new run.
func Plan(ctx context.Context, a *app.App, req Request) (Work, error) {
	work, err := newWork(a, req)
	if err != nil {
		return work, err
	}
	conn, err := a.Look(ctx)
	if err != nil {
		return work, err
	}
	defer conn.Close()
	definition, err := findChain(ctx, a, conn, req.Source)
	if err != nil {
		return work, err
	}
	work.ID = cmp.Or(work.ID, chains.NewID(definition.Name))
	work.Input.Chain = &definition
	if req.Fresh || work.Batch {
		for i := range definition.Tasks {
			definition.Tasks[i].Status = api.StatusPending
		}
	}
	vars := work.Input.Vars
	if work.Batch {
		vars = nil // Each row brings more, so none can be called missing yet.
	}
	if err := chains.Check(ctx, conn.Store, definition, vars); err != nil {
		return work, err
	}
	work.Input.Model, err = overridingModel(ctx, a, conn, req.Local)
	if err == nil && work.Input.Model == "" {
		err = fillModels(ctx, a, conn, definition.Tasks)
	}
	if err != nil || !work.Batch {
		return work, err
	}
	if info, err := os.Stat(req.Each); err == nil && info.IsDir() {
		work.Rows, err = folderRows(a, req)
		return work, err
	}
	rows, err := chainfile.OpenRows(req.Each, records.Options{Encoding: a.Settings.Encoding, Sheet: req.Sheet}, a.Warnf)
	if err != nil {
		return work, app.Invalidf("--each: %w", err)
	}
	work.Rows, work.rowsFile = rows.All(), rows
	return work, nil
}

// folderRows returns the rows of the folder that a request names.
func folderRows(a *app.App, req Request) (iter.Seq2[chainfile.Row, error], error) {
	if req.Sheet != "" {
		return nil, app.Invalidf("--sheet is for a workbook, and %s is a folder: drop it", req.Each)
	}
	if req.Out.Inside(req.Each) {
		if old, err := req.Out.Contents(); err == nil && len(old) > 0 && !results.AreLines(bytes.NewReader(old)) {
			return nil, app.Invalidf("--out: %s is one of the files of this run: name another file", req.Out)
		}
	}
	folder := chainfile.Folder{Path: req.Each, Encoding: a.Settings.Encoding}
	for _, path := range append(req.Inputs(), string(req.Out), a.Settings.Config, a.Settings.DataDir, "/dev/stdout", "/dev/stderr") {
		if info, err := os.Stat(path); err == nil {
			folder.Own = append(folder.Own, info)
		}
	}
	return func(yield func(chainfile.Row, error) bool) {
		for row, err := range folder.All() {
			isOutput := results.AreLines(strings.NewReader(row.Vars["text"])) // An earlier run may have had another --out.
			if !isOutput && !yield(row, err) {
				return
			}
		}
	}, nil
}

// PlanResume makes the work that goes on with the stored run or batch of the request's id.
func PlanResume(ctx context.Context, a *app.App, req Request) (Work, error) {
	work, err := newWork(a, req)
	if err != nil {
		return work, err
	}
	conn, err := a.Look(ctx)
	if err != nil {
		return work, err
	}
	defer conn.Close()
	run, err := conn.Starter().Run(ctx, req.ID)
	if err != nil {
		return work, err
	}
	work.Batch = run.Concurrency > 0
	work.Input.Resume = true
	work.Input.Model, err = overridingModel(ctx, a, conn, req.Local)
	return work, err
}

// newWork reads a request's variables.
func newWork(a *app.App, req Request) (Work, error) {
	inputs := req.Inputs()
	if first := slices.Index(inputs, "-"); first >= 0 && slices.Contains(inputs[first+1:], "-") {
		return Work{}, app.Invalidf("standard input can be read only once: put one of the inputs in a file")
	}
	vars, attachments, err := req.Variables.Read(a.Settings.Encoding)
	return Work{
		ID:          req.ID,
		Input:       api.ChainInput{Vars: vars, Context: req.Context, Fresh: req.Fresh, Encoding: string(a.Settings.Encoding)},
		Attachments: attachments,
		Batch:       req.Each != "",
		Concurrency: req.Concurrency,
		Budget:      req.Budget,
		Limit:       req.Limit,
	}, app.Invalid(err)
}

// overridingModel returns the model that replaces every task's, or "". Only a flag names one.
func overridingModel(ctx context.Context, a *app.App, conn *app.Conn, flags app.LocalFlags) (string, error) {
	if !a.Settings.GivenAsFlag("model") && !flags.Given() {
		return "", nil
	}
	return usableModel(ctx, a, conn, flags)
}

// usableModel returns the model of the settings, and refuses one that the embedded worker could not use.
// It returns "" to leave the choice to the worker.
func usableModel(ctx context.Context, a *app.App, conn *app.Conn, flags app.LocalFlags) (string, error) {
	model, err := a.PickModel(ctx, flags)
	if err != nil || a.Settings.Address != "" || model == "" && conn.Engine.Model != "" {
		return model, err
	}
	return model, a.CheckModel(ctx, conn, model)
}

// fillModels gives the model of the variable or the config file to the tasks that have none. It also
// sets up the local models that the other tasks name.
func fillModels(ctx context.Context, a *app.App, conn *app.Conn, tasks []api.Task) error {
	for i, task := range tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		template, err := templateOf(ctx, conn.Store, task)
		if err != nil {
			return err
		}
		if template.Model != "" {
			if err := a.PrepareListed(ctx, conn, template); err != nil {
				return err
			}
			continue
		}
		model, err := usableModel(ctx, a, conn, app.LocalFlags{})
		if err != nil || model == "" {
			return err
		}
		template.Strategy, template.Model, _ = strings.Cut(model, "/")
		tasks[i].Template = &template
	}
	return nil
}

// templateOf returns a task's own template, or else the saved one that it names.
func templateOf(ctx context.Context, library store.Library, task api.Task) (api.Template, error) {
	if task.Template != nil {
		return *task.Template, nil
	}
	return library.Template(ctx, task.TemplateName)
}

// ReActRequest is what a user asks of a ReAct run.
type ReActRequest struct {
	// Input has all but the model. Its KB may also be a file or a folder.
	Input api.ReActInput
	Local app.LocalFlags
}

// PlanReAct returns a ReAct run's input, with its knowledge base and its model picked.
func PlanReAct(ctx context.Context, a *app.App, req ReActRequest) (in api.ReActInput, err error) {
	in = req.Input
	in.SystemPrompt, err = a.Settings.Encoding.Argument(in.SystemPrompt)
	if err != nil {
		return in, app.Invalidf("--system-prompt: %w", err)
	}
	if !a.Settings.Given("max-new-tokens") { // The worker may raise its default, but never a limit that it is given.
		in.MaxNewTokens = 0
	}
	in.KB, err = a.PickKB(ctx, in.KB)
	if err != nil {
		return in, err
	}
	in.Model, err = a.PickModel(ctx, req.Local)
	if err != nil || a.Settings.Address != "" {
		return in, err // An outside worker has its own providers, and its own default.
	}
	conn, err := a.FindEngine(ctx)
	if err != nil {
		return in, err
	}
	defer conn.Close()
	in.Model = cmp.Or(in.Model, conn.Engine.Model)
	if _, isLocal := a.Settings.LocalName(in.Model); isLocal {
		return in, nil
	}
	if in.Model == "" {
		return in, app.Invalidf("no model is set: give --model, such as ollama/qwen3, or --model-path with a folder, a GGUF file or a hub id")
	}
	return in, a.CheckModel(ctx, conn, in.Model)
}
