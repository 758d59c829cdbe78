package starter

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// Batch is a handle on a chain that runs once for each of some rows. It goes on whether or not
// anybody holds it.
type Batch struct{ *execution }

// StartBatch runs the chain for each row, in memory that does not grow with their number. It reads
// rows once, to their end. They become the batch's when it has begun, so a start that is refused,
// here or by the worker, alters nothing.
//
// If the store has a batch of this id, rows are matched to its own by position. A completed task is kept
// if it would send the same messages to the same model, and the rest are run. To leave out a row that
// has been run gives [ErrRowsChanged], and the worker refuses to move one that completed, unless in.Fresh
// discards the stored batch. With in.Resume every completed task is kept, and rows may be nil. A batch
// that is under way is joined or refused as by [Client.StartChain].
func (c *Client) StartBatch(ctx context.Context, id string, in api.BatchInput, rows iter.Seq2[Row, error]) (*Batch, error) {
	before, err := c.admit(ctx, id, in.ChainInput)
	if err != nil {
		return nil, err
	}
	switch err := in.Validate(); {
	case err != nil:
		return nil, invalid(err)
	case len(in.Rows) > 0 || rows == nil && !in.Resume:
		return nil, limits.Invalidf("a batch takes its rows from the iterator, and from nowhere else")
	case in.Resume && in.Fresh:
		return nil, limits.Invalidf("a fresh batch has nothing to resume: give its chain and its rows")
	}
	spooled := new(spool)
	defer spooled.close()
	if rows != nil {
		if err := spooled.fill(rows); err != nil {
			return nil, err
		}
	}
	work := anyWork
	if rows != nil || in.Concurrency != 0 || !onlyResumes(in.ChainInput) {
		if work, err = digest(in, spooled.sum); err != nil {
			return nil, err
		}
	}
	e, err := c.launch(ctx, id, api.WorkflowBatch, work, func() (_ any, err error) {
		switch stored := !before.CreatedAt.IsZero(); {
		case stored && before.Concurrency == 0:
			return nil, limits.Invalidf("%q is the id of a run that is no batch: pick another, or remove that run", id)
		case in.Resume && !stored:
			return nil, fmt.Errorf("run %q: %w", id, store.ErrNotFound)
		case rows != nil && !in.Fresh:
			if err := c.checkRows(ctx, id, spooled); err != nil {
				return nil, err
			}
		}
		input := in
		if rows != nil {
			input.ChainInput, err = c.uploadRows(ctx, id, in.ChainInput, spooled)
		} else {
			input.ChainInput, err = c.stashInput(ctx, id, in.ChainInput)
		}
		return input, err
	})
	if err != nil {
		return nil, err
	}
	e.earlier = before.Owner
	return &Batch{e}, nil
}

// Result waits for the batch to end. If a row did not complete, or the batch failed or was
// cancelled, it returns both the result and a [*RunError]. Any other error means that the end was
// not seen.
func (b *Batch) Result(ctx context.Context) (api.BatchResult, error) {
	var result api.BatchResult
	status, ending := b.wait(ctx, &result)
	result.ID, result.Status = b.id, status
	if status == "" || ending == nil {
		return result, ending
	}
	result.Error = cmp.Or(result.Error, ending.Error())
	if result.Rows == 0 {
		var err error
		if result.Tally, err = b.client.Tally(ctx, b.id); err != nil {
			return result, err
		}
	}
	return result, ending
}

// Follow is [Batch.Result] that also shows the tally, some times a second, from when the batch has
// begun. An error from show ends the following, and not the batch.
func (b *Batch) Follow(ctx context.Context, show func(api.Tally) error) (api.BatchResult, error) {
	return watch(ctx, b.Result, func() error {
		if begun, err := b.Begun(ctx); !begun {
			return err
		}
		tally, err := b.client.store.Tally(ctx, b.id)
		if err != nil {
			return err
		}
		return show(tally)
	})
}

// Tally counts a batch's rows, and sums their usage.
func (c *Client) Tally(ctx context.Context, id string) (api.Tally, error) {
	tally, err := c.store.Tally(ctx, id)
	if err != nil || tally.Running == 0 {
		return tally, err
	}
	head, err := c.Run(ctx, id)
	if head.Chain.Status.Ended() { // It was terminated, and left them so.
		tally.Running, tally.Cancelled = 0, tally.Cancelled+tally.Running
	}
	return tally, err
}
