// Package agent says what each part of a turn means: opening a session, asking the model, running
// a cell at most once, and settling. Every method may be called again after a crash, or twice at
// once, and still takes effect once. The package knows nothing of Temporal.
package agent

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workbench"
)

var (
	// ErrStop is the cancellation cause that stops a running cell. For any other cause the cell
	// runs on, and the next attempt collects its outcome.
	ErrStop = errors.New("the step was interrupted")
	// ErrSuperseded means that the session has gone on without the caller.
	ErrSuperseded = errors.New("the session has gone on under another run or step")
	// ErrRemoved means that the session was removed during its turn.
	ErrRemoved = errors.New("the session was removed")
)

// InputError is a value in a turn's input that this worker cannot use.
type InputError struct{ Key, Problem string }

func (e *InputError) Error() string { return e.Key + ": " + e.Problem }

// Config holds an agent's parts.
type Config struct {
	Store     store.Store
	Workbench *workbench.Workbench
	Providers map[string]llm.Provider
	// Model serves the sessions that name none. It may be empty.
	Model string
	// Reviewer may be nil, which confirms all speech.
	Reviewer delivery.Reviewer
	Logger   *slog.Logger
}

// Agent does the work of any number of sessions.
type Agent struct {
	Config
	transcripts *transcriptCache
	// unsavedUntil says, by session id, until when a dear snapshot excuses the next.
	unsavedUntil *lru.Cache[string, time.Time]
	// damaged is the set of blobs that a restore found wanting.
	damaged sync.Map
}

// New returns an agent made of cfg's parts.
func New(cfg Config) *Agent {
	return &Agent{Config: cfg, transcripts: &transcriptCache{newLRU[*cacheEntry]()}, unsavedUntil: newLRU[time.Time]()}
}

// Run is the workflow run that a call is made for.
type Run struct{ Session, ID string }

// Resolve splits "provider/name" into a provider and that provider's name for the model.
func Resolve(providers map[string]llm.Provider, model string) (llm.Provider, string, error) {
	if model == "" {
		return nil, "", &InputError{"model", `none is set: give "model" in the input, or --model, such as openai/gpt-4o-mini`}
	}
	prefix, name, _ := strings.Cut(model, "/")
	provider, ok := providers[prefix]
	if !ok || name == "" {
		return nil, "", &InputError{"model", fmt.Sprintf("got %.80q, want provider/name, where provider is one of %s",
			model, strings.Join(slices.Sorted(maps.Keys(providers)), ", "))}
	}
	return provider, name, nil
}

// derivedID gives the same id for the same parts, so that a retry names things as before.
func derivedID(prefix string, parts ...any) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%v\x00", part)
	}
	return prefix + "_" + hex.EncodeToString(hash.Sum(nil)[:10])
}
