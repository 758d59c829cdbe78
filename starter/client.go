// Package starter is the Go client of dormouse. It starts, follows, lists and cancels agents, chains, batches and
// ReAct loops. It runs none of their work, and so needs neither Python nor a model's key.
//
// Dial Temporal, open the workers' store, and give both to [New]. Then call:
//
//   - [Client.Start] and [Client.Wake] to send an agent a message, and [Turn.Follow] to see what it does
//   - [Client.Held], [Client.Approve] and [Client.Reject] to decide on what waits for a person
//   - [Client.AddSchedule] to wake an agent again and again
//   - [Client.StartChain], [Client.StartBatch] or [Client.StartReAct] for the other kinds of work
//
// Work goes on in the workers when the program that started it exits.
package starter

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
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
	// TaskQueue is the workers' task queue. It defaults to "dormouse". Work on a queue that no worker polls
	// is accepted, and waits.
	TaskQueue string
	// Progress has followers also get the updates that have only [Update.Progress]. By default they get none.
	Progress bool
}

// Client drives the agents and chains of one Temporal namespace and its store.
type Client struct {
	temporal client.Client
	store    store.Store
	queue    string
	progress bool
	drafts   bool
	// sending makes calls that may have the same key take turns. A byte of the key's hash picks the lock.
	sending *[256]sync.Mutex
	reader  workspace.Reader
}

// New returns a client. The store must be the workers' own. With a nil Temporal client, it can only
// read sessions, transcripts and runs.
func New(temporal client.Client, s store.Store, options Options) *Client {
	return &Client{
		temporal: temporal, store: s, queue: cmp.Or(options.TaskQueue, api.DefaultTaskQueue), progress: options.Progress,
		sending: new([256]sync.Mutex), reader: workspace.NewReader(),
	}
}

func (c *Client) startOptions(session string) client.StartWorkflowOptions {
	return client.StartWorkflowOptions{ID: session, TaskQueue: c.queue, WorkflowExecutionErrorWhenAlreadyStarted: true}
}

// ignoreNotFound is for calls that end a workflow, which may have ended by itself.
func ignoreNotFound(err error) error {
	if notFound(err) {
		return nil
	}
	return err
}

// notFound reports whether Temporal has no such workflow or schedule.
func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// invalid makes err an [ErrInvalid], and leaves its text as it is.
func invalid(err error) error { return limits.Invalidf("%w", err) }

// resourceHeader is where the Temporal SDK repeats a workflow's id, for proxies to route by.
const resourceHeader = "temporal-resource-id"

// DialOption lets a Temporal client use ids that are not printable ASCII, such as "résumé". The SDK
// copies an id into a header, where gRPC refuses those. Put it in ConnectionOptions.DialOptions, of
// the clients of both this package and the workers.
func DialOption() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		headers, _ := metadata.FromOutgoingContext(ctx) // a copy
		for i, id := range headers[resourceHeader] {
			if strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' }) {
				headers[resourceHeader][i] = url.PathEscape(id)
				ctx = metadata.NewOutgoingContext(ctx, headers)
			}
		}
		return invoke(ctx, method, request, reply, conn, options...)
	})
}

// explainID adds what to do to the error of a client that lacks [DialOption].
func explainID(err error) error {
	if err != nil && strings.Contains(err.Error(), resourceHeader) {
		return limits.Invalidf("%w: use an id of printable ASCII, or dial Temporal with starter.DialOption", err)
	}
	return err
}

// fromPayload decodes as much of a payload as it can, since a user may have made or changed it by hand.
func fromPayload[T any](value any) (decoded T) {
	if payload, _ := value.(*common.Payload); payload != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(payload, &decoded)
	}
	return decoded
}

// sleep waits for the pause, or returns the error of ctx if that ends first.
func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

// orZero takes the result of a read from the store, and gives the zero value in place of [store.ErrNotFound].
func orZero[T any](record T, err error) (zero T, _ error) {
	if errors.Is(err, store.ErrNotFound) {
		return zero, nil
	}
	return record, err
}
