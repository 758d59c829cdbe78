package starter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	// forkStageBytes is how much of a snapshot a fork holds in memory.
	forkStageBytes = 4 << 20
	// forkKernel stands for the source's kernels, which the fork must never reach. It is of no host,
	// so whichever worker runs the fork's first cell makes its workspace from the snapshot.
	forkKernel = "forked"
)

var errSnapshotGone = errors.New("its snapshot is damaged, or is replaced faster than it can be copied: try again, or fork at an earlier step")

// forker fills a fork. Until its last commit, the fork is [store.Session.HalfForked].
type forker struct {
	*Client
	source store.Session
	fence  store.Fence
	// staged holds the blobs that were copied, so that a second attempt copies only what has changed.
	staged map[string]bool
}

func (c *Client) beginFork(ctx context.Context, name string, source store.Session) (*forker, error) {
	f := &forker{c, source, store.Fence{Session: name, Run: store.ForkOwner + rand.Text()}, map[string]bool{}}
	profile := source.Profile
	profile.Parent = ""
	if _, err := c.store.Create(ctx, name, f.fence.Run, profile); errors.Is(err, store.ErrExists) {
		return nil, nameTaken(name)
	} else if err != nil {
		return nil, err
	}
	state := api.State{Status: api.StatusFailed, Reason: fmt.Sprintf("the fork from %q has not finished: if it was stopped, run it again", source.Name)}
	if err := f.commit(ctx, store.Commit{State: &state}); err != nil {
		return nil, f.abandon(context.WithoutCancel(ctx), err)
	}
	return f, nil
}

func (f *forker) commit(ctx context.Context, commit store.Commit) error {
	commit.Fence = f.fence
	events, err := f.store.Append(ctx, commit)
	f.fence.Head += int64(len(events))
	return err
}

// copySnapshot comes before the events, as a source that runs on keeps those and not this.
func (f *forker) copySnapshot(ctx context.Context, plan forkPlan) error {
	if plan.snapshot.Seq() == 0 {
		return nil
	}
	snapshot, err := f.store.SnapshotAt(ctx, f.source.Name, plan.snapshot.Seq())
	if err != nil {
		return orSnapshotGone(err)
	}
	pending, size := [][]byte{}, 0
	flush := func() error {
		if err := f.store.StageBlobs(ctx, f.fence, pending); err != nil {
			return err
		}
		for _, data := range pending {
			f.staged[store.BlobHash(data)] = true
		}
		pending, size = nil, 0
		return nil
	}
	for hash := range snapshot.Blobs() {
		if f.staged[hash] {
			continue
		}
		data, err := f.sourceBlob(ctx, hash)
		if err != nil {
			return orSnapshotGone(err)
		}
		if pending, size = append(pending, data), size+len(data); size >= forkStageBytes {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return f.store.SaveSnapshot(ctx, f.fence, snapshot, pending)
}

func (f *forker) sourceBlob(ctx context.Context, hash string) ([]byte, error) {
	data, err := f.store.Blob(ctx, f.source.Name, hash)
	if err == nil && store.BlobHash(data) != hash {
		return nil, store.ErrDamaged
	}
	return data, err
}

func isLost(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged)
}

func orSnapshotGone(err error) error {
	if isLost(err) {
		return errSnapshotGone
	}
	return err
}

// copyEvents keeps each event's id and Seq, by which other events and the snapshot name it.
func (f *forker) copyEvents(ctx context.Context, through int64) error {
	for page, err := range f.pages(ctx, f.source.Name, through) {
		if err != nil {
			return err
		}
		for i, event := range page {
			switch body := event.Body.(type) {
			case store.RequestUsage:
				body.Inherited = true
				page[i].Body = body
			case store.ToolResult:
				if body.Kernel != "" {
					body.Kernel = forkKernel
				}
				page[i].Body = body
			}
			if err := f.copyFiles(ctx, blobfile.InEvent(event.Body)); err != nil {
				return err
			}
		}
		if err := f.commit(ctx, store.Commit{Events: page}); err != nil {
			return err
		}
	}
	return nil
}

// copyFiles copies what was handed in, shown or sent. If the source has lost a piece, the fork's model is told so
// when it needs the file, as the source's would be.
func (f *forker) copyFiles(ctx context.Context, files []store.File) error {
	for _, file := range files {
		for _, hash := range file.Blobs {
			data, err := f.sourceBlob(ctx, hash)
			if isLost(err) {
				continue
			} else if err != nil {
				return err
			}
			if _, err := f.store.PutBlob(ctx, f.fence.Session, data); err != nil {
				return err
			}
		}
	}
	return nil
}

// finish makes the fork whole, with its last commit.
func (f *forker) finish(ctx context.Context, plan forkPlan) error {
	now := time.Now()
	if row, err := f.store.Session(ctx, f.source.Name); errors.Is(err, store.ErrNotFound) || err == nil && row.ID != f.source.ID {
		return sourceRemoved(f.source.Name)
	} else if err != nil {
		return err
	}
	execution := store.Execution{ID: f.fence.Run, Kernel: forkKernel} // Only so does a session get a kernel.
	if _, err := f.store.BeginExecution(ctx, f.fence, execution); err != nil {
		return err
	}
	if settings := f.source.Settings; settings.Budget.Per > 0 {
		_, err := f.store.UpdateSettings(ctx, f.fence.Session, func(own *store.Settings) error {
			*own = store.Settings{Budget: settings.Budget, Given: settings.Given, Since: now}
			return nil
		})
		if err != nil {
			return err
		}
	}
	state := api.State{Status: api.StatusCompleted, Step: plan.cut.step}
	if !plan.cut.done {
		state.Status, state.Reason = api.StatusCancelled, fmt.Sprintf("forked from %q in mid-turn", f.source.Name)
	}
	notice := store.Event{ID: "fork-" + rand.Text(), At: now, Body: forkNotice(f.fence.Session, plan)}
	return f.commit(ctx, store.Commit{Events: []store.Event{notice}, State: &state, CloseExecution: execution.ID})
}

func forkNotice(name string, plan forkPlan) store.Notice {
	notes := []string{fmt.Sprintf("This session, %q, was forked from %q just before this cell, and has its own variables and files. "+
		"Earlier handles (held speech and calls, children, chains) are not its own, and their outcomes will not come here. "+
		"Whatever the other session did outside, before or since, stands.", name, plan.source.Name)}
	switch {
	case plan.cut.savedBy(plan.snapshot):
	case plan.snapshot.Seq() == 0:
		notes = append(notes, "No snapshot was kept of that point, so the fork began with no variables, and with only the files that were handed in.")
	default:
		notes = append(notes, "No whole snapshot was kept of that point, so the fork began with variables, and perhaps files, that are older than its last cell.")
	}
	return store.Notice{Notes: notes}
}

// abandon deletes the half-made fork, unless another has taken its place, and explains the cause.
func (f *forker) abandon(ctx context.Context, cause error) error {
	name := f.fence.Session
	row, err := f.store.Session(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && row.Owner != f.fence.Run:
		return limits.Invalidf("session %q was removed or taken while it was being made: fork again, under another name", name)
	case err == nil && row.HalfForked():
		_ = f.store.DeleteSession(ctx, name) // What stays is marked, and the next fork replaces it.
	}
	return fmt.Errorf("fork %q: %w", f.source.Name, cause)
}
