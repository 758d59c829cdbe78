package results

import (
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Batch is where a batch stands.
type Batch struct {
	ID     string     `json:"id"`
	Name   string     `json:"name"`
	Status api.Status `json:"status"`
	// Reason says why it failed or was cancelled.
	Reason    string      `json:"reason,omitempty"`
	Context   api.Context `json:"context,omitempty"`
	CreatedAt time.Time   `json:"created_at"`
	UpdatedAt time.Time   `json:"updated_at,omitzero"`
	Tally     api.Tally   `json:"tally"`
	// Budget bounds what it spends, and Limit is how many rows it runs if it is a trial.
	Budget api.Budget `json:"budget,omitzero"`
	Limit  int        `json:"limit,omitempty"`
}

// BatchOf counts the rows of a batch.
func BatchOf(ctx context.Context, source Source, run store.Run) (Batch, error) {
	tally, err := source.Tally(ctx, run.ID)
	return Batch{
		ID: run.ID, Name: run.Chain.Name, Status: run.Chain.Status, Reason: run.Chain.Error, Context: run.Context,
		CreatedAt: run.CreatedAt, UpdatedAt: run.UpdatedAt, Tally: tally, Budget: run.Budget, Limit: run.Limit,
	}, err
}

// Batches returns a page of the batches, the newest first, and the next page's cursor.
func Batches(ctx context.Context, lists store.Lists, source Source, page store.Page) (batches []Batch, next string, err error) {
	summaries, next, err := lists.ListRuns(ctx, store.RunsBatches, page)
	if err != nil {
		return nil, "", err
	}
	for _, summary := range summaries {
		run, err := source.Run(ctx, summary.ID)
		if errors.Is(err, store.ErrNotFound) { // It has just been removed.
			continue
		} else if err != nil {
			return nil, "", err
		}
		batch, err := BatchOf(ctx, source, run)
		if err != nil {
			return nil, "", err
		}
		batches = append(batches, batch)
	}
	return batches, next, nil
}

// Row is a row's line with the variables that it came with.
type Row struct {
	Line
	// Vars is empty if they are too large to be kept with the row.
	Vars api.Vars `json:"vars"`
}

// Page returns a page of a batch's rows that have one of the statuses, or with none of all, and the next page's cursor.
func Page(ctx context.Context, lists store.Lists, batch store.Run, statuses []api.Status, page store.Page) ([]Row, string, error) {
	if batch.Chain.Status.Ended() {
		statuses = afterEnd(statuses)
	}
	stored, next, err := lists.ListRows(ctx, batch.ID, statuses, page)
	rows := make([]Row, len(stored))
	for i, row := range stored {
		rows[i] = Row{lineOf(row, batch.Chain), row.Vars}
		if row.Vars == nil {
			rows[i].Vars = api.Vars{}
		}
	}
	return rows, next, err
}

// afterEnd returns the statuses as the rows of a batch that has ended have them stored. One that was left running
// counts as cancelled.
func afterEnd(statuses []api.Status) (stored []api.Status) {
	for _, status := range statuses {
		switch status {
		case api.StatusCancelled:
			stored = append(stored, api.StatusCancelled, api.StatusRunning)
		case api.StatusRunning:
			stored = append(stored, api.StatusYielded) // No row has it, and an empty list would let all pass.
		default:
			stored = append(stored, status)
		}
	}
	return stored
}
