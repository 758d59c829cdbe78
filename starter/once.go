package starter

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// ErrKeyReused means that a session has had another message with the same key. It is an
// [ErrInvalid] too.
var ErrKeyReused error = refusal{errors.New("the key came with another message before: give each message a key of its own")}

// Receipt says that Temporal has a message, which the model will see once.
type Receipt struct {
	Session string `json:"session"`
	// WakeID is the message's id in the workflow's history. The same key always has the same one.
	WakeID string `json:"wake_id"`
	// Repeat means that an earlier call had sent the message, and this one changed nothing.
	Repeat bool `json:"-"`
}

// StartOnce is [Client.Start] that is safe to call again. A session remembers each key until it is
// removed. With an empty key, every call counts.
func (c *Client) StartOnce(ctx context.Context, session, key string, in api.TurnInput) (Receipt, error) {
	if _, err := c.prepare(ctx, session, &in); err != nil {
		return Receipt{}, err
	}
	// A new turn too gets its prompt as a signal, since only a signal has an id.
	settings := in
	settings.Prompt, settings.PromptBlob, settings.FilesBlob = "", "", ""
	return c.sendOnce(ctx, session, key, api.Wake{Turn: &in}, settings)
}

// WakeOnce is [Client.Wake] with a key like that of [Client.StartOnce]. The settings are for a turn
// that the wake starts: an open turn keeps its own.
func (c *Client) WakeOnce(ctx context.Context, session, key string, wake api.Wake, settings api.TurnInput) (Receipt, error) {
	if err := (api.WakeInput{Session: session, Turn: settings}).Validate(); err != nil {
		return Receipt{}, refusal{err}
	}
	if _, err := c.prepare(ctx, session, &settings); err != nil {
		return Receipt{}, err
	}
	if err := c.stash(ctx, session, &wake.Text, &wake.TextBlob); err != nil {
		return Receipt{}, err
	}
	return c.sendOnce(ctx, session, key, wake, settings)
}

// sendOnce leaves three marks among the session's blobs: the key has come with this message, the key
// is taken, and the message is sent. The inbox would drop a repeat without them, but the repeat
// would first have started a turn, and so resumed one that was exhausted.
func (c *Client) sendOnce(ctx context.Context, session, key string, wake api.Wake, settings api.TurnInput) (Receipt, error) {
	if key == "" {
		wake.ID = rand.Text()
		return Receipt{Session: session, WakeID: wake.ID}, c.signal(ctx, session, wake, settings)
	}
	sum := sha256.Sum256([]byte(session + "\x00" + key))
	wake.ID = fmt.Sprintf("key_%x", sum[:16])
	message, err := digest(wake, settings)
	if err != nil {
		return Receipt{}, err
	}
	lock := &c.sending[sum[0]]
	lock.Lock()
	defer lock.Unlock()

	var (
		receipt            = Receipt{Session: session, WakeID: wake.ID}
		marks              = marks{blobs: c.store, session: session}
		bound, taken, sent = wake.ID + " is " + message, wake.ID + " is taken", wake.ID + " is sent"
	)
	switch {
	case !marks.has(ctx, taken):
		marks.put(ctx, bound)
		marks.put(ctx, taken)
	case !marks.has(ctx, bound) && marks.err == nil:
		return Receipt{}, ErrKeyReused
	case marks.has(ctx, sent):
		receipt.Repeat = true
		return receipt, nil
	default: // An earlier call died, before it sent the message or after.
		receipt.Repeat, err = c.signalled(ctx, session, wake.ID)
	}
	if err := errors.Join(marks.err, err); err != nil {
		return Receipt{}, err
	}
	if !receipt.Repeat {
		if err := c.signal(ctx, session, wake, settings); err != nil {
			return Receipt{}, err
		}
	}
	marks.put(ctx, sent)
	return receipt, marks.err
}

func (c *Client) signal(ctx context.Context, session string, wake api.Wake, settings api.TurnInput) error {
	options := c.startOptions(session)
	options.WorkflowExecutionErrorWhenAlreadyStarted = false
	if _, err := c.temporal.SignalWithStartWorkflow(ctx, session, api.SignalWake, wake, options, api.WorkflowAgentTurn, settings); err != nil {
		return fmt.Errorf("wake session %q: %w", session, explainID(err))
	}
	return nil
}

// signalled reports whether the session's latest run has had the wake.
func (c *Client) signalled(ctx context.Context, session, id string) (bool, error) {
	for events := c.temporal.GetWorkflowHistory(ctx, session, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if notFound(err) {
			break
		} else if err != nil {
			return false, fmt.Errorf("read the history of session %q: %w", session, err)
		}
		for _, payload := range event.GetWorkflowExecutionSignaledEventAttributes().GetInput().GetPayloads() {
			if fromPayload[api.Wake](payload).ID == id {
				return true, nil
			}
		}
	}
	return false, nil
}

// marks is a durable set of strings. After an error it does nothing, and keeps that error.
type marks struct {
	blobs   store.Blobs
	session string
	err     error
}

func (m *marks) has(ctx context.Context, mark string) bool {
	if m.err != nil {
		return false
	}
	_, err := m.blobs.Blob(ctx, m.session, store.BlobHash([]byte(mark)))
	if !errors.Is(err, store.ErrNotFound) {
		m.err = err
	}
	return err == nil
}

func (m *marks) put(ctx context.Context, mark string) {
	if m.err == nil {
		_, m.err = m.blobs.PutBlob(ctx, m.session, []byte(mark))
	}
}
