// Package starter is the Go client of dormouse: it starts, follows, lists and cancels agents, chains
// and batches. It runs none of their work, and so needs neither Python nor a model's key.
package starter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const (
	// MaxTextBytes is the most that one prompt or wake may hold.
	MaxTextBytes = 32 << 20
	// inlineBytes is the most text that goes through Temporal's history. More goes through the store.
	inlineBytes  = 16 << 10
	maxNameBytes = 200
)

var (
	// ErrInvalid means that a name, a text or a setting cannot be used.
	ErrInvalid = errors.New("invalid input")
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

// Start begins a turn of the session, which it creates if need be. If a turn is open already,
// working or asleep, that turn gets the prompt and takes on the settings.
func (c *Client) Start(ctx context.Context, session string, in api.TurnInput) (*Turn, error) {
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return nil, err
	}
	for {
		run, err := c.temporal.ExecuteWorkflow(ctx, c.startOptions(session), api.WorkflowAgentTurn, in)
		if err == nil {
			turn.run = run.GetRunID()
			return turn, nil
		}
		open, ok := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err)
		if !ok {
			return nil, fmt.Errorf("start session %q: %w", session, explainID(err))
		}
		turn.run = open.RunId
		err = c.temporal.SignalWorkflow(ctx, session, turn.run, api.SignalWake, api.Wake{ID: rand.Text(), Turn: &in})
		if err == nil {
			return turn, nil
		}
		if !notFound(err) { // Not found, the run has just closed: start again.
			return nil, fmt.Errorf("prompt session %q: %w", session, err)
		}
	}
}

// Wake sends the session a wake, and starts a turn if none is open. The turn, new or not, takes on
// the settings in wake.Turn, if that is set.
func (c *Client) Wake(ctx context.Context, session string, wake api.Wake) (*Turn, error) {
	var in api.TurnInput
	if wake.Turn != nil {
		in, wake.Turn = *wake.Turn, nil
	}
	if in.Prompt != "" || in.PromptBlob != "" {
		return nil, fmt.Errorf("%w: a wake has a text, not a prompt: call Start", ErrInvalid)
	}
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return nil, err
	}
	if err := c.stash(ctx, session, &wake.Text, &wake.TextBlob); err != nil {
		return nil, err
	}
	if in != (api.TurnInput{}) {
		if err := c.temporal.SignalWorkflow(ctx, session, "", api.SignalWake, api.Wake{Turn: &in}); err != nil && !notFound(err) {
			return nil, fmt.Errorf("wake session %q: %w", session, explainID(err))
		}
	}
	wake.ID = cmp.Or(wake.ID, rand.Text())
	options := c.startOptions(session)
	options.WorkflowExecutionErrorWhenAlreadyStarted = false
	run, err := c.temporal.SignalWithStartWorkflow(ctx, session, api.SignalWake, wake, options, api.WorkflowAgentTurn, in)
	if err != nil {
		return nil, fmt.Errorf("wake session %q: %w", session, explainID(err))
	}
	turn.run = run.GetRunID()
	return turn, nil
}

// prepare checks a turn's input, and notes where the transcript stands before the turn adds to it.
func (c *Client) prepare(ctx context.Context, session string, in *api.TurnInput) (*Turn, error) {
	if err := CheckName(session); err != nil {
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
			return nil, refusef("%q is the id of a chain's run, and no session: pick another name", session)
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
	case size > MaxTextBytes:
		return fmt.Errorf("%w: the text has %d bytes, and the limit is %d: send less", ErrInvalid, size, MaxTextBytes)
	case size > inlineBytes:
		*blob, err = c.store.PutBlob(ctx, session, []byte(*text))
		*text = ""
	}
	return err
}

func (c *Client) startOptions(session string) client.StartWorkflowOptions {
	return client.StartWorkflowOptions{ID: session, TaskQueue: c.queue, WorkflowExecutionErrorWhenAlreadyStarted: true}
}

// CheckName returns an [ErrInvalid] unless name is 1 to 200 bytes of text with no control codes.
func CheckName(name string) error {
	if strings.TrimSpace(name) == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the session name %.60q is not 1 to %d bytes of plain text: pick another", ErrInvalid, name, maxNameBytes)
	}
	return nil
}

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}
