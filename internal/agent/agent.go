// Package agent says what each part of a turn means: opening a session, asking the model, running
// a cell at most once, and settling. Every method may be called again after a crash, or twice at
// once, and still takes effect once. The package knows nothing of Temporal.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/lease"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

var (
	// ErrSuperseded means that the session has gone on without the caller.
	ErrSuperseded error = job.SupersededError("the session has gone on under another run or step")
	// ErrRemoved means that the session was removed during its turn.
	ErrRemoved = errors.New("the session was removed")
)

// Config holds an agent's parts.
type Config struct {
	Store store.Store
	// Workbench serves the profiles that have none of their own.
	Workbench *kernel.Workbench
	Providers map[string]llm.Provider
	// Model serves the sessions that name none. It may be empty.
	Model    string
	Profiles Profiles
	// Reviewer may be nil. It sees all speech, ahead of the profile's own review.
	Reviewer  delivery.Reviewer
	FollowUps *followup.Manager
	Toolbox   *toolbox.Box
	Meter     *budget.Meter
	Now       func() time.Time
	// Member is nil on one machine, where a kernel of any other data folder is gone.
	Member *lease.Member
	// StoreID is the store's identity. ReapKernels needs it, as workers of several stores may share a data folder.
	StoreID string
	// BackgroundSaves lets RunCell return while the cell's snapshot is being saved. It is for an agent that gets all
	// of its sessions' calls, as only its own wait for that.
	BackgroundSaves bool
	// Recover stores what was sent to a session's runs that were closed before they could. Last is the one
	// that had the session last, if any did. It may be nil.
	Recover func(ctx context.Context, session, last string)
	// Chain looks up a chain that a cell names.
	Chain  func(ctx context.Context, name string) (api.Chain, error)
	Logger *slog.Logger
}

// Agent does the work of any number of sessions.
type Agent struct {
	Config
	transcripts *transcriptCache
	// excused holds, by session id, the sessions that may have gone unsaved, as after a dear snapshot.
	excused *lru.Cache[string, excuse]
	// saves holds the snapshots that follow a call which has returned.
	saves trailing
	// restoring lets one attempt at a time replace a workspace. Sessions share its locks by their hash.
	restoring [64]sync.Mutex
	// damaged is the set of blobs that a restore found wanting.
	damaged sync.Map
}

// New returns an agent made of cfg's parts.
func New(cfg Config) *Agent {
	return &Agent{Config: cfg, transcripts: &transcriptCache{newLRU[*cacheEntry]()}, excused: newLRU[excuse]()}
}

// Run is the workflow run that a call is made for.
type Run struct {
	Session, ID string
	// OnHostQueue means that the call came on this host's own task queue.
	OnHostQueue bool
}
