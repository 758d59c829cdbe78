package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/render"
)

// modelFlags have no use where no model is asked, and no engine runs.
var modelFlags = []string{
	"model", "model-path", "adapter-path", "base-only", "load-in-4bit", "trust-remote-code",
	"query", "id", "system-prompt", "max-steps", "max-new-tokens", "mcp-tools",
	"compare-base", "report", "concurrency", "fresh",
}

// checkReplay refuses flags that a replay could only ignore. A variable or the config file is let
// be, since it may be meant for other commands.
func (a *cli) checkReplay() error {
	for _, name := range modelFlags {
		if a.settings.GivenAsFlag(name) {
			return usagef("--%s has no use in a replay, which runs the built-in tools on recorded actions and asks no model: drop it", name)
		}
	}
	// These are often in an alias for every command.
	for _, name := range slices.Concat([]string{"address", "store", "task-queue"}, slices.Sorted(maps.Keys(a.settings.WorkerValues()))) {
		if a.settings.GivenAsFlag(name) {
			a.notef("warning: --%s has no use in a replay, which needs no engine", name)
		}
	}
	return nil
}

func (a *cli) readDataFile(path string, limit int) (*dataset.File, error) {
	if path == "" {
		return nil, usagef("there is no --agent-data-file: name a file of trajectories, a JSON list or JSONL")
	}
	file, err := dataset.Read(path, limit, a.settings.Encoding)
	if err != nil {
		return nil, usagef("--agent-data-file: %w", err)
	}
	return file, nil
}

func (a *cli) replayTools(ctx context.Context, kb string) (*react.Toolbox, error) {
	base, err := a.pickKB(ctx, kb)
	return react.NewToolbox(a.knowledge(), base), err
}

func (a *cli) replaySample(ctx context.Context, id, path, kb string, args []string) error {
	if len(args) > 0 {
		return usagef("a replay takes its query from the record: drop %.40q", args[0])
	}
	if err := a.checkReplay(); err != nil {
		return err
	}
	file, err := a.readDataFile(path, 0)
	if err != nil {
		return err
	}
	record, err := file.Find(id)
	if err != nil {
		return usageError{err}
	}
	tools, err := a.replayTools(ctx, kb)
	if err != nil {
		return err
	}
	replay := record.Replay(ctx, tools)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := render.JSON(a.stdout, replay); err != nil || replay.Completed {
		return err
	}
	return errors.New("the recorded trajectory has no final answer")
}

// replayLine is a record's replay in a list of them.
type replayLine struct {
	ID json.RawMessage `json:"id"`
	dataset.Replay
}

// replayAll prints a line for each record. The metrics go wherever those do not.
func (a *cli) replayAll(ctx context.Context, records []dataset.Record, f *evalFlags) error {
	tools, err := a.replayTools(ctx, f.kb)
	if err != nil {
		return err
	}
	lines, scores := make([]replayLine, len(records)), make([]eval.Score, len(records))
	for i, record := range records {
		lines[i] = replayLine{record.ID, record.Replay(ctx, tools)}
		scores[i] = eval.ScoreReplay(record, lines[i].Replay)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	summary := eval.Summarise(scores)
	fill := func(w io.Writer) error { return writeLines(w, lines) }
	switch {
	case f.out.named():
		if err := a.setAsideOtherReplay(f.out, lines); err != nil {
			return err
		}
		return errors.Join(f.out.replace(fill), render.JSON(a.stdout, summary))
	case a.settings.JSON:
		return render.JSON(a.stdout, struct {
			eval.Summary
			Replays []replayLine `json:"replays"`
		}{summary, lines})
	}
	return errors.Join(buffered(a.stdout, fill), render.JSON(a.stderr, summary))
}
