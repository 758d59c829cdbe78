package starter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// ErrKeyReused means that a session has had another message with the same key. It is an
// [ErrInvalid] too.
var ErrKeyReused = limits.Invalidf("the key came with another message before: give each message a key of its own")

// Receipt says that a message is in the session's inbox, and that its turn has been told. The model will see it once.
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
	key, in.PromptID = cmp.Or(key, in.PromptID), ""
	return c.sendOnce(ctx, session, key, envelope{wake: api.Wake{Turn: &in}})
}

// WakeOnce is [Client.Wake] with a key like that of [Client.StartOnce]. The settings are for a turn
// that the wake starts: an open turn keeps its own.
func (c *Client) WakeOnce(ctx context.Context, session, key string, wake api.Wake, settings api.TurnInput) (Receipt, error) {
	if err := (api.WakeInput{Session: session, Turn: settings}).Validate(); err != nil {
		return Receipt{}, invalid(err)
	}
	if _, err := c.prepare(ctx, session, &settings); err != nil {
		return Receipt{}, err
	}
	if err := c.stash(ctx, session, &wake.Text, &wake.TextBlob); err != nil {
		return Receipt{}, err
	}
	return c.sendOnce(ctx, session, key, envelope{wake, settings})
}

// sendOnce leaves three marks among the inbox's keys: the key has come with this message, the key is
// taken, and the message is sent. The inbox would drop a repeat without them, but the repeat would first
// have started a turn, and so resumed one that was exhausted.
func (c *Client) sendOnce(ctx context.Context, session, key string, e envelope) (Receipt, error) {
	if key == "" {
		_, err := c.send(ctx, session, &e)
		return Receipt{Session: session, WakeID: e.wake.ID}, err
	}
	sum := sha256.Sum256([]byte(session + "\x00" + key))
	e.wake.ID = fmt.Sprintf("key_%x", sum[:16])
	message, err := digest(e.wake, e.settings)
	if err != nil {
		return Receipt{}, err
	}
	lock := &c.sending[sum[0]]
	lock.Lock()
	defer lock.Unlock()

	var (
		receipt            = Receipt{Session: session, WakeID: e.wake.ID}
		marks              = marks{inboxes: c.store, session: session}
		bound, taken, sent = e.wake.ID + " is " + message, e.wake.ID + " is taken", e.wake.ID + " is sent"
		tried              = marks.has(ctx, taken)
	)
	switch {
	case !tried:
		marks.put(ctx, bound)
		marks.put(ctx, taken)
	case !marks.has(ctx, bound) && marks.err == nil:
		return Receipt{}, ErrKeyReused
	case marks.has(ctx, sent):
		receipt.Repeat = true
		return receipt, nil
	}
	if marks.err != nil {
		return Receipt{}, marks.err
	}
	if receipt.Repeat, err = c.arrived(ctx, session, e.wake, tried); err == nil && !receipt.Repeat {
		_, err = c.send(ctx, session, &e)
	}
	if err != nil {
		return Receipt{}, err
	}
	marks.put(ctx, sent)
	return receipt, marks.err
}

// arrived reports whether an earlier call got a wake through, and left no mark of that.
func (c *Client) arrived(ctx context.Context, session string, wake api.Wake, tried bool) (bool, error) {
	if message, ok := inbox.Of(wake); ok {
		box := inbox.Inbox{Store: c.store, Session: session}
		if had, err := box.Had(ctx, message); !had {
			return false, err
		}
		if unread, err := box.Unread(ctx, message); unread == 0 {
			return true, err
		}
	} else if !tried {
		return false, nil
	}
	return c.signalled(ctx, session, wake.ID)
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
		if inputs := event.GetWorkflowExecutionStartedEventAttributes().GetInput().GetPayloads(); len(inputs) > 0 && fromPayload[api.TurnInput](inputs[0]).PromptID == id {
			return true, nil
		}
		for _, payload := range event.GetWorkflowExecutionSignaledEventAttributes().GetInput().GetPayloads() {
			if fromPayload[api.Wake](payload).ID == id {
				return true, nil
			}
		}
	}
	return false, nil
}

// marks is a durable set of strings, which no cell can add to. After an error it does nothing, and keeps that error.
type marks struct {
	inboxes store.Inboxes
	session string
	err     error
}

func (m *marks) has(ctx context.Context, mark string) (has bool) {
	if m.err == nil {
		has, m.err = m.inboxes.HasKey(ctx, m.session, mark)
	}
	return has
}

func (m *marks) put(ctx context.Context, mark string) {
	if m.err == nil {
		m.err = m.inboxes.CloseKey(ctx, m.session, mark)
	}
}
