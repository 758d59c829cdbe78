// Package agent does the work of a turn: it opens a session, asks the model, runs each cell at most once, and
// records how the turn ended. Every method may be called again after a crash, or twice at once, and still takes
// effect once. The package may not import Temporal.
//
// Each activity of a turn is a method of [Agent], and has a file: open.go, deliver.go, generate.go, cell.go,
// check.go, jobs.go, children.go, packages.go and settle.go. What a running cell asks of the worker, such as local.send or
// runtime.spawn, is answered from the table in calls.go.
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
	// Workbench runs the kernels of the profiles that have no workbench of their own.
	Workbench *kernel.Workbench
	Providers map[string]llm.Provider
	// Model is for the sessions that name none. It may be empty.
	Model    string
	Profiles Profiles
	// FindStored returns the profile that a program has defined, or [store.ErrNotFound]. It may be nil.
	FindStored func(ctx context.Context, name string) (Profile, error)
	// Reviewer sees all speech, ahead of the profile's own review. It may be nil.
	Reviewer  delivery.Reviewer
	FollowUps *followup.Manager
	Toolbox   *toolbox.Box
	Meter     *budget.Meter
	// Member is this host's view of its cluster. It is nil on one machine, where a kernel of any other data
	// folder counts as gone.
	Member *lease.Member
	// StoreID is the store's identity. [Agent.ReapKernels] needs it, as workers of several stores may share a data folder.
	StoreID string
	// BackgroundSaves lets RunCell return while the cell's snapshot is still being saved. Set it only if this agent
	// gets every activity of its sessions, because no other would know to wait for that snapshot.
	BackgroundSaves bool
	// Recover stores the messages that were sent to runs of a session which Temporal closed before they could store
	// them. Last is the run that owned the session last, if any did. Recover may be nil.
	Recover func(ctx context.Context, session, last string)
	// Chain looks up a chain that a cell names.
	Chain func(ctx context.Context, name string) (api.Chain, error)
	// Latest returns the agent that has the worker's newest options. It is nil if those never change.
	Latest func() *Agent
	Now    func() time.Time
	Logger *slog.Logger
}

// Agent does the work of any number of sessions. Its parts never change: a worker with new options gets another
// agent from [Agent.With], and an activity ends on the one that it began on.
type Agent struct {
	Config
	*memory
}

// memory is what a worker remembers of its sessions, whatever its options are.
type memory struct {
	// transcripts has, by session id, the transcripts in use, so that a step reads only the events that are new.
	transcripts *lru.Cache[string, *cachedTranscript]
	// savePauses has an entry, by session id, for each session whose latest cells may have no snapshot yet.
	savePauses *lru.Cache[string, savePause]
	saves      backgroundSaves
	// workspaceLocks let one attempt at a time replace a workspace. The hash of a session's id picks its lock.
	workspaceLocks [64]sync.Mutex
	// damagedBlobs is the set of hashes whose blobs a restore found missing or corrupt.
	damagedBlobs sync.Map
}

// New returns an agent made of cfg's parts.
func New(cfg Config) *Agent {
	return newAgent(cfg, &memory{transcripts: newLRU[*cachedTranscript](), savePauses: newLRU[savePause]()})
}

// With returns an agent made of cfg's parts, which shares all that a remembers of its sessions.
func (a *Agent) With(cfg Config) *Agent { return newAgent(cfg, a.memory) }

func newAgent(cfg Config, m *memory) *Agent {
	a := &Agent{Config: cfg, memory: m}
	if cfg.FollowUps != nil {
		cfg.FollowUps.Tools = a.toolsOf
		cfg.FollowUps.PrepareInstall = a.prepareHeldInstall
	}
	return a
}

// latest returns the agent that has the worker's newest options, which may be a itself.
func (a *Agent) latest() *Agent {
	if a.Latest == nil {
		return a
	}
	return a.Latest()
}

// cachedSessions is how many sessions a worker remembers anything of.
const cachedSessions = 256

// newLRU returns a cache with room for an entry for each session in use.
func newLRU[V any]() *lru.Cache[string, V] {
	cache, _ := lru.New[string, V](cachedSessions) // It fails only for a size below 1.
	return cache
}

// Run is the workflow run that an activity works for.
type Run struct {
	Session, ID string
	// OnHostQueue means that the activity came on this host's own task queue, and so was sent here on purpose.
	OnHostQueue bool
}
