package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

// This file is what ls, show and rm do with ReAct runs.

// trajectorySummary is a ReAct run in ls --json.
type trajectorySummary struct {
	ID        string     `json:"id"`
	Status    api.Status `json:"status"`
	Query     string     `json:"query"`
	Model     string     `json:"model"`
	Purpose   string     `json:"purpose,omitempty"`
	Completed bool       `json:"completed"`
	Usage     api.Usage  `json:"usage"`
	UpdatedAt time.Time  `json:"updated_at"`
}

func (a *cli) listTrajectories(ctx context.Context, c *connection) error {
	var runs []store.Trajectory
	for run, err := range export.Runs(ctx, c.Store) {
		if err != nil {
			return err
		}
		run.Input.SystemPrompt, run.Result.Steps, run.Result.LastGeneration = "", nil, "" // The bulk of it is not listed.
		runs = append(runs, run)
	}
	slices.SortStableFunc(runs, func(a, b store.Trajectory) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	switch {
	case a.settings.JSON:
		summaries := make([]trajectorySummary, len(runs))
		for i, r := range runs {
			summaries[i] = trajectorySummary{r.ID, r.Status, r.Input.Query, r.Input.Model, r.Input.Purpose, r.Result.Completed, r.Usage, r.UpdatedAt}
		}
		return render.JSON(a.stdout, summaries)
	case len(runs) == 0:
		render.Note(a.stderr, "no ReAct runs yet: start one with `dormouse react`")
	default:
		render.Trajectories(a.stdout, runs, time.Now())
	}
	return nil
}

func (a *cli) showTrajectory(ctx context.Context, c *connection, id string) error {
	run, err := c.Store.Trajectory(ctx, id)
	if err != nil {
		return err
	}
	if a.settings.JSON {
		run.Result.Steps = append([]api.ReActStep{}, run.Result.Steps...) // In JSON, none is [].
		return render.JSON(a.stdout, struct {
			ID     string         `json:"id"`
			Status api.Status     `json:"status"`
			Input  store.Question `json:"input"`
			api.ReActResult
			Usage api.Usage `json:"usage"`
		}{run.ID, run.Status, run.Input, run.Result, run.Usage})
	}
	if err := render.Trajectory(a.stdout, run); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout)
	render.Trajectories(a.stdout, []store.Trajectory{run}, time.Now())
	return nil
}
