package starter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// Start begins a turn of the session, which it creates if need be. If a turn is open already,
// working or asleep, that turn gets the prompt and takes on the settings.
func (c *Client) Start(ctx context.Context, session string, in api.TurnInput) (*Turn, error) {
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return nil, err
	}
	turn.run, err = c.send(ctx, session, &outgoing{wake: api.Wake{ID: in.PromptID, Turn: &in}})
	if err != nil {
		return nil, err
	}
	return turn, nil
}

// Wake sends the session a wake, and starts a turn if none is open. The turn, new or not, takes on
// the settings in wake.Turn, if that is set.
func (c *Client) Wake(ctx context.Context, session string, wake api.Wake) (*Turn, error) {
	var in api.TurnInput
	if wake.Turn != nil {
		in = *wake.Turn
		wake.Turn = nil
	}
	if in.Prompt != "" || in.PromptBlob != "" {
		return nil, fmt.Errorf("%w: a wake has a text, not a prompt: call Start", ErrInvalid)
	}
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return nil, err
	}
	if err := c.prepareWake(ctx, session, &wake, &in); err != nil {
		return nil, err
	}
	if in != (api.TurnInput{}) {
		if err := c.temporal.SignalWorkflow(ctx, session, "", api.SignalWake, api.Wake{Turn: &in}); err != nil && !notFound(err) {
			return nil, fmt.Errorf("wake session %q: %w", session, explainID(err))
		}
	}
	turn.run, err = c.send(ctx, session, &outgoing{wake, in})
	if err != nil {
		return nil, err
	}
	return turn, nil
}

// outgoing is a message on its way to a session: a wake, which may carry a prompt.
type outgoing struct {
	wake api.Wake
	// settings are for a turn that a wake starts. A prompt has its own.
	settings api.TurnInput
}

// send stores a message in the inbox, and then tells the turn, which it starts if need be. If that fails,
// a message that came with no id is taken back.
func (c *Client) send(ctx context.Context, session string, out *outgoing) (run string, err error) {
	out.wake.ID = cmp.Or(out.wake.ID, inbox.NewID())
	box := inbox.Inbox{Store: c.store, Session: session}
	message, stored := inbox.Of(out.wake)
	if stored {
		if _, err := box.Put(ctx, message); err != nil {
			return "", err
		}
	}
	if out.wake.Turn != nil {
		run, err = c.prompt(ctx, session, out.wake)
	} else {
		run, err = c.signal(ctx, session, out.wake, out.settings)
	}
	if err != nil && stored && message.Anonymous() {
		err = errors.Join(err, box.Withdraw(context.WithoutCancel(ctx), message))
	}
	return run, err
}

// prompt gives a new turn its prompt as input, where the Web UI shows it, and an open one as a signal.
func (c *Client) prompt(ctx context.Context, session string, wake api.Wake) (string, error) {
	in := *wake.Turn
	in.PromptID = wake.ID
	for {
		run, err := c.temporal.ExecuteWorkflow(ctx, c.startOptions(session), api.WorkflowAgentTurn, in)
		if err == nil {
			return run.GetRunID(), nil
		}
		open, ok := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err)
		if !ok {
			return "", fmt.Errorf("start session %q: %w", session, explainID(err))
		}
		err = c.temporal.SignalWorkflow(ctx, session, open.RunId, api.SignalWake, wake)
		if err == nil {
			return open.RunId, nil
		}
		if !notFound(err) { // Not found, the run has just closed: start again.
			return "", fmt.Errorf("prompt session %q: %w", session, err)
		}
	}
}

// signal gives a turn a wake, and starts one with the settings if none is open.
func (c *Client) signal(ctx context.Context, session string, wake api.Wake, settings api.TurnInput) (string, error) {
	options := c.startOptions(session)
	options.WorkflowExecutionErrorWhenAlreadyStarted = false
	run, err := c.temporal.SignalWithStartWorkflow(ctx, session, api.SignalWake, wake, options, api.WorkflowAgentTurn, settings)
	if err != nil {
		return "", fmt.Errorf("wake session %q: %w", session, explainID(err))
	}
	return run.GetRunID(), nil
}

// ErrKeyReused means that a session has had another message with the same key. It is an
// [ErrInvalid] too.
var ErrKeyReused = limits.Invalidf("the key came with another message before: give each message a key of its own")

// Receipt says that a message is in the session's inbox, and that its turn has been told. The model will see it once.
type Receipt struct {
	Session string `json:"session"`
	// WakeID is the message's id in the workflow's history. The same key always has the same one.
	WakeID string `json:"wake_id"`
	// RunID is the Temporal run of the turn that was told.
	RunID string `json:"run_id"`
	// After is the Seq of an event that came before the message, so a follower who starts there misses nothing of it.
	After int64 `json:"after"`
	// Repeat means that an earlier call had sent the message, and this one changed nothing.
	Repeat bool `json:"-"`
}

// StartOnce is [Client.Start] that is safe to call again. A session remembers each key until it is
// removed. With an empty key, every call counts.
func (c *Client) StartOnce(ctx context.Context, session, key string, in api.TurnInput) (Receipt, error) {
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return Receipt{}, err
	}
	key = cmp.Or(key, in.PromptID)
	in.PromptID = ""
	return c.sendOnce(ctx, turn, key, outgoing{wake: api.Wake{Turn: &in}})
}

// WakeOnce is [Client.Wake] with a key like that of [Client.StartOnce]. The settings are for a turn
// that the wake starts: an open turn keeps its own. Their context is for the wake either way.
func (c *Client) WakeOnce(ctx context.Context, session, key string, wake api.Wake, settings api.TurnInput) (Receipt, error) {
	if err := (api.WakeInput{Session: session, Turn: settings}).Validate(); err != nil {
		return Receipt{}, invalid(err)
	}
	turn, err := c.prepare(ctx, session, &settings)
	if err != nil {
		return Receipt{}, err
	}
	if err := c.prepareWake(ctx, session, &wake, &settings); err != nil {
		return Receipt{}, err
	}
	return c.sendOnce(ctx, turn, key, outgoing{wake, settings})
}

// sendOnce sends a message unless its key has been sent. It leaves three marks among the inbox's keys: the key has
// come with this message, the key is taken, and the message is sent. The inbox would drop a repeat without them, but
// the repeat would first have started a turn, and so resumed one that was exhausted. The last two marks end with the
// receipt's After and RunID, so that a repeat gets the same.
func (c *Client) sendOnce(ctx context.Context, turn *Turn, key string, out outgoing) (Receipt, error) {
	session := turn.session
	if key == "" {
		run, err := c.send(ctx, session, &out)
		return Receipt{Session: session, WakeID: out.wake.ID, RunID: run, After: turn.seen}, err
	}
	sum := sha256.Sum256([]byte(session + "\x00" + key))
	out.wake.ID = fmt.Sprintf("key_%x", sum[:16])
	message, err := digest(out.wake, out.settings)
	if err != nil {
		return Receipt{}, err
	}
	// The lock covers only this process. Two processes that get a new key at the same instant still show
	// the model one message, but each may take its own for the first, and so miss that the two differ.
	lock := &c.sending[sum[0]]
	lock.Lock()
	defer lock.Unlock()

	var (
		receipt            = Receipt{Session: session, WakeID: out.wake.ID, After: turn.seen}
		marks              = marks{inboxes: c.store, session: session}
		bound, taken, sent = out.wake.ID + " is " + message, out.wake.ID + " is taken", out.wake.ID + " is sent"
		after, tried       = marks.find(ctx, taken)
	)
	if tried {
		if _, same := marks.find(ctx, bound); !same && marks.err == nil {
			return Receipt{}, ErrKeyReused
		}
		receipt.After, _ = strconv.ParseInt(after, 10, 64) // Without a number, 0 is safe.
		receipt.RunID, receipt.Repeat = marks.find(ctx, sent)
	} else {
		marks.put(ctx, bound)
		marks.put(ctx, fmt.Sprint(taken, " ", receipt.After))
	}
	if marks.err != nil || receipt.Repeat {
		return receipt, marks.err
	}
	receipt.Repeat, err = c.arrived(ctx, session, out.wake, tried)
	switch {
	case err != nil:
	case receipt.Repeat:
		var latest *description
		latest, err = c.latestTurn(ctx, session)
		receipt.RunID = latest.GetWorkflowExecutionInfo().GetExecution().GetRunId()
	default:
		receipt.RunID, err = c.send(ctx, session, &out)
	}
	if err != nil {
		return Receipt{}, err
	}
	marks.put(ctx, sent+" "+receipt.RunID)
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

// find looks for a mark by its start, and returns the rest of it.
func (m *marks) find(ctx context.Context, start string) (rest string, found bool) {
	var mark string
	if m.err == nil {
		mark, m.err = m.inboxes.FindKey(ctx, m.session, start)
	}
	rest, found = strings.CutPrefix(mark, start)
	return strings.TrimSpace(rest), found
}

func (m *marks) put(ctx context.Context, mark string) {
	if m.err == nil {
		m.err = m.inboxes.CloseKey(ctx, m.session, mark)
	}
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
	if err := c.storeIfLong(ctx, session, &in.Prompt, &in.PromptBlob); err != nil {
		return nil, err
	}
	row, err := c.store.Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) { // A new session must not share a workflow id with a run.
		_, err = c.store.Run(ctx, store.RunKey{ID: session})
		if err == nil {
			return nil, limits.Invalidf("%q is the id of a chain's run, and no session: pick another name", session)
		}
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	return &Turn{client: c, session: session, seen: row.Head}, nil
}

// prepareWake checks a wake, and moves the context of its settings into it, where that can reach no other message.
func (c *Client) prepareWake(ctx context.Context, session string, wake *api.Wake, settings *api.TurnInput) error {
	wake.Context = cmp.Or(wake.Context, settings.Context)
	settings.Context = ""
	if err := wake.Context.Validate(); err != nil {
		return invalid(err)
	}
	if wake.Turn != nil {
		wake.Turn = new(*wake.Turn) // The caller's own stays as it is.
		return c.storeIfLong(ctx, session, &wake.Turn.Prompt, &wake.Turn.PromptBlob)
	}
	return c.storeIfLong(ctx, session, &wake.Text, &wake.TextBlob)
}

// storeIfLong moves a long text into the store, and leaves its name in blob.
func (c *Client) storeIfLong(ctx context.Context, session string, text, blob *string) (err error) {
	switch size := len(*text); {
	case size > limits.MaxTextBytes:
		return fmt.Errorf("%w: the text has %d bytes, and the limit is %d: send less", ErrInvalid, size, limits.MaxTextBytes)
	case size > inlineBytes:
		*blob, err = c.store.PutBlob(ctx, session, []byte(*text))
		*text = ""
	}
	return err
}
