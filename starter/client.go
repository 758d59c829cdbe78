// Package starter is the Go client of dormouse: it starts, follows, lists and cancels agents, chains
// and batches. It runs none of their work, and so needs neither Python nor a model's key.
package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// inlineBytes is the most text that goes through Temporal's history. More goes through the store.
const inlineBytes = 16 << 10

var (
	// ErrInvalid means that a name, a text or a setting cannot be used.
	ErrInvalid = limits.ErrInvalid
	// ErrNoTurn means that Temporal has no workflow for the session, or none any more.
	ErrNoTurn = errors.New("no turn of it is on this Temporal")

	errNoTemporal = errors.New("this client has no connection to Temporal, and can only read")
)

// Options are a client's settings.
type Options struct {
	// TaskQueue is the workers' task queue. It defaults to "dormouse".
	TaskQueue string
}

// Client drives the agents and chains of one Temporal namespace and its store.
type Client struct {
	temporal client.Client
	store    store.Store
	queue    string
	// sending holds up calls that may have the same key, by a byte of its hash.
	sending *[256]sync.Mutex
}

// New returns a client. The store must be the workers' own. With a nil Temporal client, it can only
// read sessions, transcripts and runs.
func New(temporal client.Client, s store.Store, options Options) *Client {
	return &Client{temporal: temporal, store: s, queue: cmp.Or(options.TaskQueue, api.DefaultTaskQueue), sending: new([256]sync.Mutex)}
}

// prepare checks a turn's input, and notes where the transcript stands before the turn adds to it.
func (c *Client) prepare(ctx context.Context, session string, in *api.TurnInput) (*Turn, error) {
	if err := limits.CheckName(session); err != nil {
		return nil, err
	}
	if err := in.Validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if c.temporal == nil {
		return nil, errNoTemporal
	}
	if err := c.stash(ctx, session, &in.Prompt, &in.PromptBlob); err != nil {
		return nil, err
	}
	row, err := c.store.Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) { // A new session must not share a workflow id with a run.
		if _, err = c.store.Run(ctx, store.RunKey{ID: session}); err == nil {
			return nil, limits.Invalidf("%q is the id of a chain's run, and no session: pick another name", session)
		}
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	return &Turn{client: c, session: session, seen: row.Head}, nil
}

// stash moves a long text into the store, and leaves its name in blob.
func (c *Client) stash(ctx context.Context, session string, text, blob *string) (err error) {
	switch size := len(*text); {
	case size > limits.MaxTextBytes:
		return fmt.Errorf("%w: the text has %d bytes, and the limit is %d: send less", ErrInvalid, size, limits.MaxTextBytes)
	case size > inlineBytes:
		*blob, err = c.store.PutBlob(ctx, session, []byte(*text))
		*text = ""
	}
	return err
}

func (c *Client) startOptions(session string) client.StartWorkflowOptions {
	return client.StartWorkflowOptions{ID: session, TaskQueue: c.queue, WorkflowExecutionErrorWhenAlreadyStarted: true}
}

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// invalid makes err an [ErrInvalid], and leaves its text as it is.
func invalid(err error) error { return limits.Invalidf("%w", err) }
