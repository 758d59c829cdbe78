// Package store defines what dormouse keeps outside Temporal's history, and the interfaces that a
// database must meet to keep it. It holds no database code.
//
// Most programs open a [Store] with sqlite.Open or mongo.Open, hand it to a worker or a client, and read only what those
// return: a [Session], the [Event]s of its transcript, a [FollowUp] or a [Run]. The interfaces are for a back end of
// your own, which must pass the suite in store/storetest.
package store

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNotFound means that there is no such session, run, template or other record.
	ErrNotFound = errors.New("not found")
	// ErrNotOwner means that another run has claimed the session.
	ErrNotOwner = errors.New("another run owns the session")
	// ErrConflict means that the transcript has grown, or the status changed, since the caller read it.
	ErrConflict = errors.New("the transcript has moved on")
	// ErrExists means that there is a session of that name already.
	ErrExists = errors.New("it exists already")
	// ErrDamaged means that a snapshot cannot be read, or lacks a blob.
	ErrDamaged = errors.New("damaged")
)

// Store is a whole back end. It is safe for concurrent use, by several processes too. A write that
// has returned survives a crash and, unless its method says otherwise, a power cut.
//
// Store gains methods as dormouse grows. To change what one does, embed a Store and override it.
type Store interface {
	Sessions
	Transcripts
	Drafts
	Inboxes
	Ledger
	Blobs
	Snapshots
	Library
	Runs
	Rows
	Trajectories
	Accounts
	FollowUps
	Hosts
	Lists
	Close() error
}

// Sessions keeps one row for each conversation.
type Sessions interface {
	// Claim makes run the session's owner, which fences every earlier run out. It creates the
	// session, as running, if there is none. The fields of profile that are set replace the session's,
	// and all else stays.
	Claim(ctx context.Context, session, run string, profile Profile) (Session, error)
	// Create is Claim for a session that must be new. It replaces one that is [Session.HalfForked], and
	// for any other changes nothing and returns ErrExists.
	Create(ctx context.Context, session, run string, profile Profile) (Session, error)
	// Session returns one session, or ErrNotFound.
	Session(ctx context.Context, session string) (Session, error)
	// Sessions returns all of them, the most recently updated first.
	Sessions(ctx context.Context) ([]Session, error)
	// DeleteSession removes the session and all that is kept under its name. It returns
	// ErrNotFound if nothing is.
	DeleteSession(ctx context.Context, session string) error
}

// Transcripts keeps each session's events, which are only ever appended, until a [Collector] prunes the oldest.
type Transcripts interface {
	// Append applies the whole commit or none of it, and returns its events with Seq set. If the
	// commit's operation was committed before, Append changes nothing and returns the events of
	// that time, whatever the fence says. The [RequestUsage] event with the ID of the session's draft
	// closes that draft. Other events leave it open, as their writer may not have seen it.
	Append(ctx context.Context, commit Commit) ([]Event, error)
	// Committed returns the events of an operation, or none if it has not been committed.
	Committed(ctx context.Context, session, op string) ([]Event, error)
	// Events returns, in order, up to limit events whose Seq is above after. A session that does
	// not exist has none. Pruned events are passed over, so the first may be further on than after+1.
	Events(ctx context.Context, session string, after int64, limit int) ([]Event, error)
}

// Drafts keeps the response that is streaming in, for followers. A session has at most one draft.
// These writes are on the path of every token, so they need not survive a power cut.
type Drafts interface {
	// StartDraft opens the session's draft, with no chunks. It returns ErrConflict while one of another ID
	// is open, since that one may be the only record of its request.
	StartDraft(ctx context.Context, fence Fence, draft Draft) error
	// ExtendDraft adds chunks to the draft. It does nothing if that draft is no longer open.
	ExtendDraft(ctx context.Context, session, draftID string, chunks []Chunk) error
	// Chunks returns the draft's chunks after the first skip, or none if it is no longer open.
	Chunks(ctx context.Context, session, draftID string, skip int) ([]Chunk, error)
}

// Inboxes keeps the prompts and wakes that the model has yet to see. An inbox needs no session.
type Inboxes interface {
	// Deliver adds, in order, each message whose Key this inbox has never held. It returns the Seq
	// of the newest unread message, or 0 if there is none. With no messages it writes nothing.
	Deliver(ctx context.Context, session string, messages []InboxMessage) (int64, error)
	// Inbox returns the unread messages, oldest first.
	Inbox(ctx context.Context, session string) ([]InboxMessage, error)
	// HasKey reports whether the inbox has ever held the key.
	HasKey(ctx context.Context, session, key string) (bool, error)
	// FindKey returns a key that the inbox has held and that starts with prefix, or "" if there is none.
	FindKey(ctx context.Context, session, prefix string) (string, error)
	// CloseKey has the inbox hold the key with no message: one that is unread goes, and none comes later.
	CloseKey(ctx context.Context, session, key string) error
}

// Ledger keeps the executions that have started and have no result yet. It is what lets a retried
// activity tell a cell that never ran from one that may have.
type Ledger interface {
	// BeginExecution records the execution if it is absent, and returns the record that stands,
	// with its calls. The fence must hold either way. A new record has no calls, and its Kernel, if
	// set, becomes the session's.
	BeginExecution(ctx context.Context, fence Fence, execution Execution) (Execution, error)
	// Execution returns an open execution with its calls in order of Seq, or ErrNotFound.
	Execution(ctx context.Context, session, id string) (Execution, error)
	// RecordCall records the call if its Seq is absent, and returns the record that stands. It
	// returns ErrNotFound if the execution is not open.
	RecordCall(ctx context.Context, session, executionID string, call Call) (Call, error)
}

// Blobs keeps bytes under their hash, apart for each session. A blob needs no session.
type Blobs interface {
	// PutBlob stores data, once however often it is put, and returns [BlobHash] of it.
	PutBlob(ctx context.Context, session string, data []byte) (string, error)
	// Blob returns what was put, or ErrNotFound.
	Blob(ctx context.Context, session, hash string) ([]byte, error)
}

// Snapshots keeps each session's latest snapshot, and some earlier ones. Their blobs are read with [Blobs.Blob].
type Snapshots interface {
	// StageBlobs stores blobs for the snapshot that is being made, over any damaged copy. They need
	// not survive a power cut until that snapshot is saved.
	StageBlobs(ctx context.Context, fence Fence, blobs [][]byte) error
	// SaveSnapshot stages the blobs, replaces the session's snapshot, and deletes the staged blobs
	// that it does not need. A blob from PutBlob always stays. If the snapshot needs a blob that
	// is missing, SaveSnapshot changes nothing and returns ErrDamaged.
	//
	// With [Snapshot.KeepEarlier], snapshots of a lower [Age.Seq] stay, with their blobs, up to 50 of them
	// and 512 MiB, and the oldest go first. Without it, they all go.
	SaveSnapshot(ctx context.Context, fence Fence, snapshot Snapshot, blobs [][]byte) error
	// Snapshot returns the session's snapshot, ErrNotFound or ErrDamaged.
	Snapshot(ctx context.Context, session string) (Snapshot, error)
	// KeptSnapshots lists the session's snapshots, the latest last, or returns ErrDamaged.
	KeptSnapshots(ctx context.Context, session string) ([]Age, error)
	// SnapshotAt returns the kept snapshot with that [Age.Seq], ErrNotFound or ErrDamaged.
	SnapshotAt(ctx context.Context, session string, seq int64) (Snapshot, error)
}

// Cut says what [Collector.PruneEvents] deletes.
type Cut struct {
	// Session and ID are the session's name and [Session.ID].
	Session, ID string
	// Through becomes its [Session.Pruned], unless that is higher. It is at most its Head.
	Through int64
	// Blobs are those that only the events needed. Each is released, unless it has been put since PutBefore: it goes at
	// once or, if a snapshot may need it, when the snapshots do.
	Blobs     []string
	PutBefore time.Time
}

// Collector is what a [Store] must be as well, to be pruned. Both back ends are.
//
// Each Expire method deletes a thing unless it has been written to since a time, and reports whether it
// did. So a caller who has found that the thing has ended cannot delete one that has begun again since.
// A back end may take a write in the second before that time for a later one.
type Collector interface {
	// ExpireSession is [Sessions.DeleteSession]. A claim, a commit, a message and a blob that is put count
	// as writes. A session with an unread message stays, however old.
	ExpireSession(ctx context.Context, session string, before time.Time) (bool, error)
	// ExpireRun is [Runs.DeleteRun]. An update of the run and a blob that is put for it count as writes.
	ExpireRun(ctx context.Context, id string, before time.Time) (bool, error)
	// ExpireTrajectory is [Trajectories.DeleteTrajectory].
	ExpireTrajectory(ctx context.Context, id string, before time.Time) (bool, error)
	// PruneEvents deletes the start of a transcript, and the operations that made it. All else of the session stays, and
	// its writers need not stop. A transcript with no events goes on after the cut, as a fork of a pruned one must. A
	// crash may leave only the blobs released, or space for Tidy to free. It returns ErrNotFound if there is no such session.
	PruneEvents(ctx context.Context, cut Cut) error
	// Unclaimed lists the names that have an inbox or blobs and no session, and were last written to
	// before a time. Those of [RunBlobs] are among them.
	Unclaimed(ctx context.Context, before time.Time) ([]string, error)
	// OwnsRun reports whether deleting a run would touch nothing that another program made.
	OwnsRun(ctx context.Context, id string) (bool, error)
	// Tidy frees the space that nothing refers to, but for what was written since a time. That must be
	// further back than any write takes.
	Tidy(ctx context.Context, before time.Time) error
}
