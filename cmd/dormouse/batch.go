package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"path/filepath"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// attendBatch starts a batch or joins it, and shows it to its end. File is nil for one that is resumed.
func (a *cli) attendBatch(ctx context.Context, in api.ChainInput, file *records.File, f *chainFlags) error {
	c, err := a.connectChains(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	before, err := c.starter().Tally(ctx, f.id)
	if err != nil {
		return err
	}
	earlier, err := c.Store.Run(ctx, store.RunKey{ID: f.id})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err := f.storeAttachments(ctx, c); err != nil {
		return err
	}
	var rows iter.Seq2[starter.Row, error]
	if file != nil {
		rows = readRows(ctx, c, f.id, file, &rowFiles{folder: filepath.Dir(f.each), warnf: a.notef})
	}
	batch, err := c.starter().StartBatch(ctx, f.id, api.BatchInput{ChainInput: in, Concurrency: f.concurrency}, rows)
	if err != nil {
		return err
	}
	if f.detach {
		return a.leaveRun(ctx, c, batch, func(ctx context.Context) error { _, err := batch.Result(ctx); return err })
	}
	defer a.announceRun(ctx, c, "batch", batch)()
	noteKept := sync.OnceValue(func() error { // Only the worker can tell, so this waits until the batch has begun.
		if in.Fresh {
			return nil
		}
		return a.noteKeptRows(context.WithoutCancel(ctx), c, earlier, before.Completed)
	})

	v := batchView{cli: a, out: f.out, progress: render.NewProgress(a.stderr), lines: rowLines{client: c.starter(), id: f.id}}
	result, ending := followRun(ctx, a, batch, func(ctx context.Context) (api.BatchResult, error) {
		defer v.progress.Clear()
		return batch.Follow(ctx, func(tally api.Tally) error { return cmp.Or(noteKept(), v.update(ctx, tally)) })
	})
	if result.Status == "" {
		return unseenEnd(f.id, ending)
	}
	ctx = context.WithoutCancel(ctx)
	if begun, err := batch.Begun(ctx); err != nil {
		return unseenEnd(f.id, err)
	} else if !begun && ending != nil {
		return c.forgetRefused(ctx, f.id, ending)
	}
	return errors.Join(noteKept(), v.finish(ctx, result), withResume(f.id, ending))
}

// noteKeptRows says what became of the rows that an earlier batch had completed.
func (a *cli) noteKeptRows(ctx context.Context, c *connection, earlier store.Run, completed int) error {
	if completed == 0 {
		return nil
	}
	batch, err := c.Store.Run(ctx, earlier.RunKey)
	if err != nil {
		return err
	}
	kept := batch.Kept
	if batch.Owner == earlier.Owner { // It was joined.
		kept = completed
	}
	if kept > 0 {
		render.Note(a.stderr, "%s kept from before", render.Count(kept, "completed row"))
	}
	if kept < completed {
		render.Note(a.stderr, "%s to run again, as the chain or the row has changed", render.Count(completed-kept, "completed row"))
	}
	return nil
}

// batchView shows a batch as it goes. Rows are results, and the rest is progress.
type batchView struct {
	*cli
	out      outFile
	progress *render.Progress
	lines    rowLines
}

func (v *batchView) update(ctx context.Context, tally api.Tally) error {
	if !v.out.named() && !v.settings.JSON {
		if render.IsTerminal(v.stdout) {
			v.progress.Clear()
		}
		if err := buffered(v.stdout, func(w io.Writer) error { return v.lines.writeEnded(ctx, w) }); err != nil {
			return err
		}
	}
	v.progress.Update(tally, time.Now())
	return nil
}

func (v *batchView) finish(ctx context.Context, result api.BatchResult) (err error) {
	rest := func(w io.Writer) error { return v.lines.writeRest(ctx, w) }
	switch {
	case v.out.named():
		if err = v.out.write(result.ID, rest); err == nil && v.settings.JSON {
			err = render.JSON(v.stdout, result)
		}
	case v.settings.JSON:
		err = buffered(v.stdout, func(w io.Writer) error { return v.lines.writeDocument(ctx, w, result) })
	default:
		err = buffered(v.stdout, rest)
	}
	render.BatchSummary(v.stderr, result.Status, result.Tally)
	if v.lines.unseen > 0 {
		v.notef("warning: in %s the model could not be shown a file, which the row's line names under unseen: "+
			"run them again with --fresh and a model that takes it", render.Count(v.lines.unseen, "row"))
	}
	return errors.Join(err, v.lines.listFailures(ctx, v.stderr, result.Tally))
}
