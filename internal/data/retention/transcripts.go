package retention

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// A transcript is pruned only up to where a compaction has replaced it. The model no longer reads those events, and a worker
// that starts afresh does not either, so the session goes on as if they were there.

// TranscriptReport says what was pruned of sessions that stay.
type TranscriptReport struct {
	Transcripts []PrunedTranscript `json:"transcripts"`
	// Uncompacted names the sessions, open or named, that have old events and no summary that could stand for them.
	Uncompacted []string `json:"uncompacted"`
}

// PrunedTranscript is what one session has lost.
type PrunedTranscript struct {
	Session string `json:"session"`
	Events  int64  `json:"events"`
	// Through is the Seq of the last of them.
	Through int64 `json:"pruned_through"`
	// Bytes is their size as JSON, with that of the pictures and sent files that only they had.
	Bytes int64 `json:"bytes"`
}

// PruneTranscripts deletes the old events of the named sessions, or else of all. It needs no Temporal, and the sessions may
// be running. With an error, the report says how far it came.
func (d Deleter) PruneTranscripts(ctx context.Context, policy Policy, names ...string) (TranscriptReport, error) {
	report := TranscriptReport{Transcripts: []PrunedTranscript{}, Uncompacted: []string{}}
	collector, err := d.collector()
	if err != nil {
		return report, err
	}
	rows, err := d.findSessions(ctx, names)
	if err != nil {
		return report, err
	}
	for _, row := range rows {
		s := survey{Deleter: d, row: row, old: policy.Now.Add(-policy.OlderThan), blobs: map[string]blobUse{}}
		cut, pruned, err := s.plan(ctx)
		if err == nil && pruned.Events > 0 && !policy.DryRun {
			err = collector.PruneEvents(ctx, cut)
		}
		switch {
		case errors.Is(err, store.ErrNotFound): // It has been removed since it was listed.
		case err != nil:
			return report, fmt.Errorf("prune the transcript of %q: %w", row.Name, err)
		case pruned.Events > 0:
			report.Transcripts = append(report.Transcripts, pruned)
		case s.hasOld && len(s.compactions) == 0 && (row.Status.Open() || len(names) > 0):
			report.Uncompacted = append(report.Uncompacted, row.Name)
		}
	}
	if policy.DryRun {
		return report, nil
	}
	return report, collector.Tidy(ctx, policy.Now.Add(-grace))
}

func (d Deleter) findSessions(ctx context.Context, names []string) (rows []store.Session, _ error) {
	if len(names) == 0 {
		return d.Store.Sessions(ctx)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		row, err := d.Store.Session(ctx, name)
		if errors.Is(err, store.ErrNotFound) {
			return nil, limits.Invalidf("there is no session %s: `dormouse ls` lists them", phrase.Quote(name))
		} else if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// A survey is one pass over a transcript, to find how much of it can go.
type survey struct {
	Deleter
	row store.Session
	// old is the time before which an event may go, and hasOld means that one is.
	old    time.Time
	hasOld bool
	// saved is the Seq of the event as of which the latest snapshot has the workspace.
	saved int64

	// firstKept is the Seq of the first event that is too new, or that has files which no snapshot has yet. lastCell and
	// runningJobs are those of events that tell where the session stands. Each is 0 if there is none.
	firstKept, lastCell, runningJobs int64
	compactions                      []compaction
	// sizes has the bytes of the events up to each one, from the first that is not pruned.
	sizes  []int64
	blobs  map[string]blobUse
	folder *store.Folder
}

// compaction is when one was made, and the last event that it replaces.
type compaction struct {
	at      time.Time
	through int64
}

// blobUse is the last event that needs a blob, and the blob's share of its file's size.
type blobUse struct{ seq, bytes int64 }

// always stands for the Seq of a need that no event ends.
const always = math.MaxInt64

// plan returns the cut, and what it takes, which is no events if there is nothing to prune.
func (s *survey) plan(ctx context.Context) (cut store.Cut, pruned PrunedTranscript, _ error) {
	if s.row.HalfForked() || s.row.Parent != "" && s.row.Status.Open() { // A parent is to get all that its child has said.
		return cut, pruned, nil
	}
	// In this order, a file that moves on meanwhile, from follow-up to inbox to transcript, is not missed.
	for _, read := range []func(context.Context) error{s.readFirst, s.readFollowUps, s.readInbox, s.readEvents} {
		if err := read(ctx); err != nil || !s.hasOld {
			return cut, pruned, err
		}
	}
	chosen, ok := s.choose()
	if !ok {
		return cut, pruned, nil
	}
	if err := s.keepFolder(ctx); err != nil {
		return cut, pruned, err
	}
	// A blob that was put after the compaction may be for an event that is yet to come.
	cut = store.Cut{Session: s.row.Name, ID: s.row.ID, Through: chosen.through, PutBefore: chosen.at}
	pruned = PrunedTranscript{Session: s.row.Name, Events: cut.Through - s.row.Pruned, Through: cut.Through}
	pruned.Bytes = s.sizes[pruned.Events-1]
	for hash, use := range s.blobs {
		if use.seq <= cut.Through {
			cut.Blobs = append(cut.Blobs, hash)
			pruned.Bytes += use.bytes
		}
	}
	return cut, pruned, nil
}

// readFirst spares a session with no old event the rest of the survey.
func (s *survey) readFirst(ctx context.Context) error {
	first, err := s.Store.Events(ctx, s.row.Name, 0, 1)
	s.hasOld = len(first) > 0 && first[0].At.Before(s.old)
	return err
}

func (s *survey) readFollowUps(ctx context.Context) error {
	followUps, err := s.Store.FollowUps(ctx, store.FollowUpFilter{Session: s.row.Name})
	for _, f := range followUps {
		if f.Outcome != nil { // A cell may ask for it at any time.
			s.need(always, blobfile.InEvent(store.UserMessage{Files: f.Outcome.Files, Attachments: f.Outcome.Attachments}))
		}
		if f.Stage == store.StageDone {
			continue
		}
		s.need(always, f.Files)
		if f.Delivery != nil {
			s.need(always, f.Delivery.Files)
		}
	}
	return err
}

func (s *survey) readInbox(ctx context.Context) error {
	unread, err := s.Store.Inbox(ctx, s.row.Name)
	for _, message := range unread {
		s.need(always, blobfile.InEvent(message.UserMessage))
	}
	return err
}

func (s *survey) readEvents(ctx context.Context) error {
	kept, err := s.Store.KeptSnapshots(ctx, s.row.Name)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if err == nil && len(kept) > 0 {
		s.saved = kept[len(kept)-1].Workspace
	}
	var size int64
	for event, err := range s.starter().Events(ctx, s.row.Name, s.row.Pruned) {
		if err != nil {
			return err
		}
		if event.Seq != s.row.Pruned+int64(len(s.sizes))+1 { // Somebody else is pruning it.
			s.hasOld = false
			return nil
		}
		encoded, err := event.MarshalJSON()
		if err != nil {
			return err
		}
		size += int64(len(encoded))
		s.sizes = append(s.sizes, size)
		s.add(event)
	}
	return nil
}

func (s *survey) add(event store.Event) {
	stays := !event.At.Before(s.old)
	s.need(event.Seq, blobfile.InEvent(event.Body))
	switch body := event.Body.(type) {
	case store.UserMessage:
		s.need(always, body.Files) // Snapshots count on the store having what was handed in.
		stays = stays || event.Seq > s.saved && (len(body.Files) > 0 || body.Folder != nil)
	case store.ToolResult:
		if body.Kernel != "" {
			s.lastCell = event.Seq
		}
	case store.Jobs:
		s.runningJobs = 0
		if len(body.Running) > 0 {
			s.runningJobs = event.Seq
		}
	case store.Compaction:
		state := carried.Of(body)
		s.need(always, state.Files())
		s.folder = state.Folder
		s.compactions = append(s.compactions, compaction{event.At, body.Through})
	}
	if stays && s.firstKept == 0 {
		s.firstKept = event.Seq
	}
}

func (s *survey) need(seq int64, files []store.File) {
	for _, file := range files {
		for _, hash := range file.Blobs {
			s.blobs[hash] = blobUse{max(seq, s.blobs[hash].seq), file.Size / int64(len(file.Blobs))}
		}
	}
}

// choose returns the latest compaction that replaces only events that may go.
func (s *survey) choose() (compaction, bool) {
	for _, c := range slices.Backward(s.compactions) {
		replaced := func(seq int64) bool { return seq > 0 && seq <= c.through }
		if c.through > s.row.Pruned && !slices.ContainsFunc([]int64{s.firstKept, s.lastCell, s.runningJobs}, replaced) {
			return c, true
		}
	}
	return compaction{}, false
}

// keepFolder spares the blobs of the session's folder, one of which may also have been sent or shown.
func (s *survey) keepFolder(ctx context.Context) error {
	if s.folder == nil {
		return nil
	}
	origin, err := workspace.ReadOrigin(ctx, *s.folder, blobfile.Session{Store: s.Store, Name: s.row.Name})
	if err != nil && !errors.Is(err, workspace.ErrDamaged) {
		return err
	}
	s.need(always, []store.File{{Blobs: workspace.BlobsOf(origin.Workspace)}})
	return nil
}
