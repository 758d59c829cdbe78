package starter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	// forkPage is how many events a fork holds in memory.
	forkPage = 64
	// A cell's snapshot follows its result. A fork waits up to snapshotPatience for it.
	snapshotPatience = 3 * time.Second
	snapshotPoll     = 20 * time.Millisecond
)

// A cut is a place in a transcript where every tool call has its result.
type cut struct {
	// seq is the last event before it, step the last step's number, and cell the Seq of the result
	// of the last cell that ran.
	seq  int64
	step int
	cell int64
	// done means that the model has nothing to answer, and waits for nothing.
	done bool
}

// savedBy reports whether a snapshot that is no later than the cut has all that its cells did.
func (c cut) savedBy(age store.Age) bool { return min(age.Variables, age.Workspace) >= c.cell }

// nearest returns the latest of the kept snapshots that is no later than the cut, or the zero Age.
func (c cut) nearest(kept []store.Age) store.Age {
	for _, age := range slices.Backward(kept) {
		if age.Seq() <= c.seq {
			return age
		}
	}
	return store.Age{}
}

type forkPlan struct {
	source store.Session
	cut    cut
	// snapshot is zero if the fork gets none.
	snapshot store.Age
}

// planFork finds where the fork parts from its source, and with which snapshot.
func (c *Client) planFork(ctx context.Context, source string, options ForkOptions) (forkPlan, error) {
	row, err := c.store.Session(ctx, source)
	if err != nil {
		return forkPlan{}, fmt.Errorf("session %q: %w", source, err)
	}
	if row.HalfForked() {
		return forkPlan{}, limits.Invalidf("%q is a fork that is not whole: make it again first", source)
	}
	found, err := c.findCuts(ctx, row, options)
	if err == nil && row.Status.Open() && found.awaitsSnapshot() {
		if err = c.awaitSnapshot(ctx, source, found.chosen.cell); err == nil {
			found, err = c.findCuts(ctx, row, options)
		}
	}
	if err != nil {
		return forkPlan{}, err
	}
	chosen, err := found.choose(row)
	return forkPlan{row, chosen, chosen.nearest(found.kept)}, err
}

// awaitSnapshot returns once the session has a snapshot of the cell or of a later one, or in time.
func (c *Client) awaitSnapshot(ctx context.Context, session string, cell int64) error {
	for deadline := time.Now().Add(snapshotPatience); time.Now().Before(deadline); time.Sleep(snapshotPoll) {
		kept, err := c.keptSnapshots(ctx, session)
		if err != nil || len(kept) > 0 && kept[len(kept)-1].Seq() >= cell {
			return err
		}
	}
	return nil
}

// keptSnapshots takes damaged ones for none, as a worker does.
func (c *Client) keptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	kept, err := c.store.KeptSnapshots(ctx, session)
	if errors.Is(err, store.ErrDamaged) {
		return nil, nil
	}
	return kept, err
}

// cuts is what one pass over a transcript finds.
type cuts struct {
	ForkOptions
	kept []store.Age
	// chosen is the cut that the options name, if found says so. If its step has not ended, pending does.
	chosen         cut
	found, pending bool
	// lastSaved is the latest cut whose last cell has a snapshot, if only of its files.
	lastSaved cut
	// saved holds, for each snapshot that ends a step, that step's cut.
	saved []cut
}

func (c *Client) findCuts(ctx context.Context, row store.Session, options ForkOptions) (*cuts, error) {
	kept, err := c.keptSnapshots(ctx, row.Name)
	if err != nil {
		return nil, err
	}
	found := &cuts{ForkOptions: options, kept: kept}
	var (
		here cut
		open int // How many results the step still owes.
	)
	for page, err := range c.pages(ctx, row.Name, row.Head) {
		if err != nil {
			return nil, err
		}
		for _, event := range page {
			here.seq = event.Seq
			switch body := event.Body.(type) {
			case store.UserMessage:
				here.done = false
			case store.ModelResponse:
				here.step, open, here.done = body.Step, len(body.ToolCalls), len(body.ToolCalls) == 0
				found.pending = found.pending || body.Step == options.Step && options.Step > 0
			case store.RequestUsage:
				if body.ResponseEventID != "" && found.chosen.seq == event.Seq-1 && open == 0 {
					found.pending = found.found // It is part of the step that its response seemed to end.
				}
			case store.ToolResult:
				if open--; body.Kernel != "" {
					here.cell = event.Seq
				}
			}
			found.pending = found.pending || event.Seq == options.At || found.atEnd()
			if open <= 0 {
				found.add(here)
			}
		}
	}
	return found, nil
}

func (f *cuts) atEnd() bool { return f.Step == 0 && f.At == 0 }

func (f *cuts) add(here cut) {
	if f.pending {
		f.chosen, f.found, f.pending = here, true, false
	}
	age := here.nearest(f.kept)
	if age.Seq() >= here.cell {
		f.lastSaved = here
	}
	if here.cell > 0 && here.savedBy(age) && (len(f.saved) == 0 || f.saved[len(f.saved)-1].cell < here.cell) {
		f.saved = append(f.saved, here)
	}
}

func (f *cuts) awaitsSnapshot() bool {
	return f.chosen.cell > 0 && (len(f.kept) == 0 || f.kept[len(f.kept)-1].Seq() < f.chosen.cell)
}

func (f *cuts) choose(row store.Session) (cut, error) {
	place := fmt.Sprint("step ", f.Step)
	if f.At > 0 {
		place = fmt.Sprint("event ", f.At)
	}
	switch {
	case f.atEnd() && row.Status.Open() && !f.Nearest:
		return f.lastSaved, nil
	case f.atEnd(): // The fork gets all that the source itself would go on from.
		return f.chosen, nil
	case f.pending:
		return cut{}, limits.Invalidf("%s of %q has a cell with no result yet: wait for it, or name no place, to fork before it", place, row.Name)
	case !f.found:
		return cut{}, limits.Invalidf("%q has no %s: pick one that `dormouse show` prints", row.Name, place)
	case !f.Nearest && !f.chosen.savedBy(f.chosen.nearest(f.kept)):
		return cut{}, limits.Invalidf("%q keeps no snapshot of %s, %s, or pass --nearest to go on with older variables and files, if any",
			row.Name, place, f.offer())
	}
	return f.chosen, nil
}

// offer names the steps that have their snapshot.
func (f *cuts) offer() string {
	if len(f.saved) == 0 {
		return "nor of another step: fork at its end"
	}
	names := make([]string, len(f.saved))
	for i, saved := range f.saved {
		names[i] = fmt.Sprintf("%d (--at %d)", saved.step, saved.seq)
	}
	return "only of these steps: " + strings.Join(names, ", ") + ": pick one"
}

// pages yields the session's events, up to and including through.
func (c *Client) pages(ctx context.Context, session string, through int64) iter.Seq2[[]store.Event, error] {
	return func(yield func([]store.Event, error) bool) {
		for seen := int64(0); seen < through; {
			page, err := c.store.Events(ctx, session, seen, int(min(through-seen, forkPage)))
			if err == nil && len(page) == 0 {
				err = sourceRemoved(session)
			}
			if !yield(page, err) || err != nil {
				return
			}
			seen += int64(len(page))
		}
	}
}

func sourceRemoved(session string) error {
	return fmt.Errorf("session %q was removed while it was being forked", session)
}
