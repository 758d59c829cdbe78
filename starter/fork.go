package starter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

const (
	// forkAttempts is how often a fork starts over because its source, which is running, has replaced
	// the snapshot that was being copied.
	forkAttempts = 5
	// forkPage is how many events a fork holds in memory.
	forkPage = 64
	// A cell's snapshot follows its result. A fork waits up to snapshotWait for it.
	snapshotWait = 3 * time.Second
	snapshotPoll = 20 * time.Millisecond
	// forkStageBytes is how much of a snapshot a fork holds in memory.
	forkStageBytes = 4 << 20
	// forkKernel stands for the source's kernels, which the fork must never reach. It is of no host,
	// so whichever worker runs the fork's first cell makes its workspace from the snapshot.
	forkKernel = "forked"
)

var errSnapshotGone = errors.New("its snapshot is damaged, or is replaced faster than it can be copied: try again, or fork at an earlier step")

// ForkOptions say where a fork parts from its source. The zero value means at the end: for a source
// whose turn is open, after its latest step that has ended and has a snapshot.
type ForkOptions struct {
	// Step picks the latest step with this number. Each turn counts its steps from 1.
	Step int
	// At picks the event with this Seq, or the end of its step if it is part of one.
	At int64
	// Nearest accepts a place whose snapshot is not kept. The fork then has the variables and files
	// of the nearest earlier snapshot, or none, and its model is told.
	Nearest bool
}

// Fork describes a session that [Client.Fork] has made.
type Fork struct {
	Session string `json:"session"`
	Source  string `json:"source"`
	// Step is the number of the last step that the fork has, and Seq that of its source's last event.
	Step int   `json:"step"`
	Seq  int64 `json:"seq"`
	// LeftOut counts the source's later events.
	LeftOut int64 `json:"events_left_out"`
	// Stale means that the variables or the files are older than the fork's last cell.
	Stale bool `json:"stale"`
}

// Fork makes a new session from source's transcript, variables and files, as they were after one
// step. It needs no Temporal, and source may be running. The fork does nothing until it is started or woken.
// It has spent nothing, and has none of source's holds, children, deliveries, inbox or schedules.
//
// A fork of a pruned session lacks the same events.
// If the name is taken, or there is no such step or no snapshot of it, the error wraps [ErrInvalid].
// What a Fork that was interrupted left under the name is replaced.
func (c *Client) Fork(ctx context.Context, source, name string, options ForkOptions) (Fork, error) {
	if err := c.checkFork(ctx, name, options); err != nil {
		return Fork{}, err
	}
	plan, err := c.planFork(ctx, source, options)
	if err != nil {
		return Fork{}, err
	}
	f, err := c.beginFork(ctx, name, plan.source)
	if err != nil {
		return Fork{}, err
	}
	err = f.copySnapshot(ctx, plan)
	for attempt := 1; errors.Is(err, errSnapshotGone) && attempt < forkAttempts; attempt++ {
		plan, err = c.planFork(ctx, source, options)
		if err == nil {
			err = f.copySnapshot(ctx, plan)
		}
	}
	if err == nil {
		err = f.copyEvents(ctx, plan.point.seq)
	}
	if err == nil {
		err = f.finish(ctx, plan)
	}
	if err != nil {
		return Fork{}, f.abandon(context.WithoutCancel(ctx), err)
	}
	return Fork{
		Session: name, Source: source, Step: plan.point.step, Seq: plan.point.seq,
		LeftOut: plan.source.Head - plan.point.seq, Stale: !plan.point.savedBy(plan.snapshot),
	}, nil
}

func (c *Client) checkFork(ctx context.Context, name string, options ForkOptions) error {
	if options.Step < 0 || options.At < 0 || options.Step > 0 && options.At > 0 {
		return limits.Invalidf("a fork parts at one step or at one event, counted from 1: give one of them, or neither")
	}
	if err := limits.CheckName(name); err != nil {
		return err
	}
	row, err := c.store.Session(ctx, name)
	switch {
	case err == nil && row.HalfForked():
		return nil
	case err == nil:
		return nameTaken(name)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	if _, err := c.store.Run(ctx, store.RunKey{ID: name}); err == nil {
		return limits.Invalidf("%q is the id of a chain's run: pick another name", name)
	} else if !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("session %q: %w", name, err)
	}
	return nil
}

func nameTaken(name string) error {
	return limits.Invalidf("there is a session %q already: pick another name, or remove it", name)
}

// A forkPoint is a place in a transcript where every tool call has its result, so that a fork can part there.
type forkPoint struct {
	seq  int64 // the last event before it
	step int   // the number of the last step
	cell int64 // the Seq of the result of the last cell that ran
	// done means that the model has nothing to answer, and waits for nothing.
	done bool
}

// savedBy reports whether a snapshot that is no later than the point has all that its cells did.
func (p forkPoint) savedBy(age store.Age) bool { return min(age.Variables, age.Workspace) >= p.cell }

// nearest returns the latest of the kept snapshots that is no later than the point, or the zero Age.
func (p forkPoint) nearest(kept []store.Age) store.Age {
	for _, age := range slices.Backward(kept) {
		if age.Seq() <= p.seq {
			return age
		}
	}
	return store.Age{}
}

// A forkPlan says what a fork copies.
type forkPlan struct {
	source store.Session
	point  forkPoint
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
	found, err := c.findPoints(ctx, row, options)
	if err == nil && row.Status.Open() && found.awaitsSnapshot() {
		err = c.awaitSnapshot(ctx, source, found.chosen.cell)
		if err == nil {
			found, err = c.findPoints(ctx, row, options)
		}
	}
	if err != nil {
		return forkPlan{}, err
	}
	chosen, err := found.choose(row)
	return forkPlan{row, chosen, chosen.nearest(found.kept)}, err
}

// awaitSnapshot returns once the session has a snapshot of the cell or of a later one, or after snapshotWait.
func (c *Client) awaitSnapshot(ctx context.Context, session string, cell int64) error {
	for deadline := time.Now().Add(snapshotWait); time.Now().Before(deadline); time.Sleep(snapshotPoll) {
		kept, err := c.keptSnapshots(ctx, session)
		if err != nil || len(kept) > 0 && kept[len(kept)-1].Seq() >= cell {
			return err
		}
	}
	return nil
}

// keptSnapshots lists a session's snapshots. If they are damaged it has none, as for a worker.
func (c *Client) keptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	kept, err := c.store.KeptSnapshots(ctx, session)
	if errors.Is(err, store.ErrDamaged) {
		return nil, nil
	}
	return kept, err
}

// pointSearch is what one pass over a transcript finds.
type pointSearch struct {
	ForkOptions
	kept []store.Age
	// chosen is the point that the options name, if found says so. If its step has not ended, pending does.
	chosen         forkPoint
	found, pending bool
	// lastSaved is the latest point whose last cell has a snapshot, if only of its files.
	lastSaved forkPoint
	// earliest is the Seq of the compaction that stands for the pruned events, if there are any. No fork can part before it.
	earliest int64
	// saved holds, for each snapshot that ends a step, that step's point.
	saved []forkPoint
}

func (c *Client) findPoints(ctx context.Context, row store.Session, options ForkOptions) (*pointSearch, error) {
	kept, err := c.keptSnapshots(ctx, row.Name)
	if err != nil {
		return nil, err
	}
	found := &pointSearch{ForkOptions: options, kept: kept}
	var (
		here forkPoint
		open int // how many of the step's calls have no result yet
	)
	for page, err := range c.pages(ctx, row, row.Head) {
		if err != nil {
			return nil, err
		}
		for _, event := range page {
			here.seq = event.Seq
			switch body := event.Body.(type) {
			case store.UserMessage:
				here.done = false
			case store.ModelResponse:
				open = len(body.ToolCalls)
				here.step = body.Step
				here.done = open == 0
				found.pending = found.pending || body.Step == options.Step && options.Step > 0
			case store.RequestUsage:
				if body.ResponseEventID != "" && found.chosen.seq == event.Seq-1 && open == 0 {
					found.pending = found.found // It is part of the step that its response seemed to end.
				}
			case store.ToolResult:
				open--
				if body.Kernel != "" {
					here.cell = event.Seq
				}
			}
			if _, replaces := carried.Replaces(event, row.Pruned); replaces && found.earliest == 0 {
				found.earliest = event.Seq
			}
			found.pending = found.pending || event.Seq == options.At || found.atEnd()
			if row.Pruned > 0 && found.earliest == 0 {
				found.pending = false
			} else if open <= 0 {
				found.add(here)
			}
		}
	}
	return found, nil
}

func (f *pointSearch) atEnd() bool { return f.Step == 0 && f.At == 0 }

func (f *pointSearch) add(here forkPoint) {
	if f.pending {
		f.chosen = here
		f.found = true
		f.pending = false
	}
	age := here.nearest(f.kept)
	if age.Seq() >= here.cell {
		f.lastSaved = here
	}
	if here.cell > 0 && here.savedBy(age) && (len(f.saved) == 0 || f.saved[len(f.saved)-1].cell < here.cell) {
		f.saved = append(f.saved, here)
	}
}

func (f *pointSearch) awaitsSnapshot() bool {
	return f.chosen.cell > 0 && (len(f.kept) == 0 || f.kept[len(f.kept)-1].Seq() < f.chosen.cell)
}

func (f *pointSearch) choose(row store.Session) (forkPoint, error) {
	place := fmt.Sprint("step ", f.Step)
	if f.At > 0 {
		place = fmt.Sprint("event ", f.At)
	}
	switch {
	case f.atEnd() && row.Status.Open() && !f.Nearest && f.lastSaved.seq < f.earliest:
		return forkPoint{}, limits.Invalidf("the steps of %q that have a snapshot were pruned: pass --nearest to go on with older variables and files", row.Name)
	case f.atEnd() && row.Status.Open() && !f.Nearest:
		return f.lastSaved, nil
	case f.atEnd(): // The fork gets all that the source itself would go on from.
		return f.chosen, nil
	case f.pending:
		return forkPoint{}, limits.Invalidf("%s of %q has a cell with no result yet: wait for it, or name no place, to fork before it", place, row.Name)
	case !f.found && row.Pruned > 0 && f.At < f.earliest:
		return forkPoint{}, limits.Invalidf("%q has no %s that can be forked, as its first %d events were pruned: pick a step after event %d that `dormouse show` prints",
			row.Name, place, row.Pruned, f.earliest)
	case !f.found:
		return forkPoint{}, limits.Invalidf("%q has no %s: pick one that `dormouse show` prints", row.Name, place)
	case !f.Nearest && !f.chosen.savedBy(f.chosen.nearest(f.kept)):
		return forkPoint{}, limits.Invalidf("%q keeps no snapshot of %s, %s, or pass --nearest to go on with older variables and files, if any",
			row.Name, place, f.savedSteps())
	}
	return f.chosen, nil
}

// savedSteps names the steps that have their snapshot.
func (f *pointSearch) savedSteps() string {
	if len(f.saved) == 0 {
		return "nor of another step: fork at its end"
	}
	names := make([]string, len(f.saved))
	for i, saved := range f.saved {
		names[i] = fmt.Sprintf("%d (--at %d)", saved.step, saved.seq)
	}
	return "only of these steps: " + strings.Join(names, ", ") + ": pick one"
}

// pages yields the events that a session's row says it has, up to and including through.
func (c *Client) pages(ctx context.Context, row store.Session, through int64) iter.Seq2[[]store.Event, error] {
	return func(yield func([]store.Event, error) bool) {
		for seen := row.Pruned; seen < through; {
			page, err := c.store.Events(ctx, row.Name, seen, int(min(through-seen, forkPage)))
			if err == nil && len(page) == 0 {
				err = sourceRemoved(row.Name)
			} else if err == nil && page[0].Seq > seen+1 {
				err = fmt.Errorf("session %q was pruned while it was being forked: try again", row.Name)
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

// forker fills a fork. Until its last commit, the fork is [store.Session.HalfForked].
type forker struct {
	*Client
	source store.Session
	fence  store.Fence
	// staged holds the blobs that were copied, so that a second attempt copies only what has changed.
	staged map[string]bool
	// context is the one that the source had at the last event that was copied.
	context api.Context
}

func (c *Client) beginFork(ctx context.Context, name string, source store.Session) (*forker, error) {
	f := &forker{Client: c, source: source, fence: store.Fence{Session: name, Run: store.ForkOwner + rand.Text()}, staged: map[string]bool{}}
	profile := source.Profile
	profile.Parent, profile.Context = "", ""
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

// copySnapshot copies the plan's snapshot. It is called before the events are copied, since a source that is running
// keeps its events, but may replace its snapshot.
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
		pending = append(pending, data)
		size += len(data)
		if size >= forkStageBytes {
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

// copyEvents copies the transcript. Each event keeps its id and Seq, by which other events and the snapshot name it.
func (f *forker) copyEvents(ctx context.Context, through int64) error {
	if err := f.skipPruned(ctx); err != nil {
		return err
	}
	first := f.source.Pruned == 0
	for page, err := range f.pages(ctx, f.source, through) {
		if err != nil {
			return err
		}
		for i, event := range page {
			switch body := event.Body.(type) {
			case store.UserMessage:
				if body.SetsContext(first) {
					f.context = cmp.Or(body.Context, f.context)
				}
				first = false
				if err := f.copyFolder(ctx, body.Folder); err != nil {
					return err
				}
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

// skipPruned has the fork's transcript begin where its source's does, and copies what is kept of the events before that.
func (f *forker) skipPruned(ctx context.Context) error {
	if f.source.Pruned == 0 {
		return nil
	}
	collector, ok := f.store.(store.Collector)
	if !ok {
		return fmt.Errorf("a %T cannot hold a pruned session", f.store)
	}
	own, err := f.store.Session(ctx, f.fence.Session)
	if err != nil {
		return err
	}
	if own.Owner != f.fence.Run {
		return store.ErrNotOwner
	}
	if err := collector.PruneEvents(ctx, store.Cut{Session: own.Name, ID: own.ID, Through: f.source.Pruned}); err != nil {
		return err
	}
	f.fence.Head = f.source.Pruned
	kept, err := carried.Pruned(ctx, f.store, f.source)
	if err != nil {
		return err
	}
	if kept.Context.Equal(f.source.Context) { // Otherwise it may be that of a message which set none for the session.
		f.context = kept.Context
	}
	if err := f.copyFolder(ctx, kept.Folder); err != nil {
		return err
	}
	return f.copyFiles(ctx, kept.Files())
}

// copyFiles copies what was handed in, shown or sent. If the source has lost a piece, the fork's model is told so
// when it needs the file, as the source's would be.
func (f *forker) copyFiles(ctx context.Context, files []store.File) error {
	for _, file := range files {
		if err := f.copyBlobs(ctx, file.Blobs...); err != nil {
			return err
		}
	}
	return nil
}

// copyFolder copies the folder as it began, which the fork's changes are measured against.
func (f *forker) copyFolder(ctx context.Context, folder *store.Folder) error {
	if folder == nil {
		return nil
	}
	origin, err := workspace.ReadOrigin(ctx, *folder, f.blobs(f.source.Name))
	if err != nil && !errors.Is(err, workspace.ErrDamaged) {
		return err
	}
	return f.copyBlobs(ctx, append(workspace.BlobsOf(origin.Workspace), folder.Origin)...)
}

// copyApplied has the fork know what the source has applied to its folder, unless that was the work of later cells.
func (f *forker) copyApplied(ctx context.Context, point forkPoint) error {
	source := f.source.Settings
	if source.Applied == "" || source.AppliedAt > point.cell {
		return nil
	}
	if err := f.copyBlobs(ctx, source.Applied); err != nil {
		return err
	}
	_, err := f.store.UpdateSettings(ctx, f.fence.Session, func(own *store.Settings) error {
		own.Applied, own.AppliedAt = source.Applied, source.AppliedAt
		return nil
	})
	return err
}

func (f *forker) copyBlobs(ctx context.Context, hashes ...string) error {
	for _, hash := range hashes {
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
	execution := store.Execution{ID: f.fence.Run, Kernel: forkKernel} // Only an execution sets a session's kernel.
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
	if err := f.copyApplied(ctx, plan.point); err != nil {
		return err
	}
	state := api.State{Status: api.StatusCompleted, Step: plan.point.step}
	if !plan.point.done {
		state.Status, state.Reason = api.StatusCancelled, fmt.Sprintf("forked from %q in mid-turn", f.source.Name)
	}
	notice := store.Event{ID: "fork-" + rand.Text(), At: now, Body: forkNotice(f.fence.Session, plan)}
	if err := f.settleContext(ctx, plan.point.seq); err != nil {
		return err
	}
	return f.commit(ctx, store.Commit{Events: []store.Event{notice}, State: &state, Context: f.context, CloseExecution: execution.ID})
}

// settleContext gives the fork its source's context where the copied messages cannot tell it: a turn with no prompt may
// have given a later one, or the message that gave it may be pruned. It never takes one that a message left out has set.
func (f *forker) settleContext(ctx context.Context, through int64) error {
	if through < f.source.Head && (f.context != "" || f.source.Pruned == 0) {
		return nil
	}
	for event, err := range f.events(ctx, f.source.Name, through, f.source.Head) {
		if message, _ := event.Body.(store.UserMessage); err != nil || message.SetsContext(false) {
			return err
		}
	}
	f.context = f.source.Context
	return nil
}

func forkNotice(name string, plan forkPlan) store.Notice {
	notes := []string{fmt.Sprintf("This session, %q, was forked from %q just before this cell, and has its own variables and files. "+
		"Earlier handles (held speech and calls, children, chains) are not its own, and their outcomes will not come here. "+
		"Whatever the other session did outside, before or since, stands.", name, plan.source.Name)}
	switch {
	case plan.point.savedBy(plan.snapshot):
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
