package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.temporal.io/api/serviceerror"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
)

// Start begins a turn of the session, which it creates if need be. If a turn is open already,
// working or asleep, that turn gets the prompt and takes on the settings.
func (c *Client) Start(ctx context.Context, session string, in api.TurnInput) (*Turn, error) {
	turn, err := c.prepare(ctx, session, &in)
	if err != nil {
		return nil, err
	}
	if turn.run, err = c.send(ctx, session, &envelope{wake: api.Wake{ID: in.PromptID, Turn: &in}}); err != nil {
		return nil, err
	}
	return turn, nil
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
	if turn.run, err = c.send(ctx, session, &envelope{wake, in}); err != nil {
		return nil, err
	}
	return turn, nil
}

// envelope is what a session is sent: a wake, or a prompt in one.
type envelope struct {
	wake api.Wake
	// settings are for a turn that a wake starts. A prompt has its own.
	settings api.TurnInput
}

// send stores a message in the inbox, and then tells the turn, which it starts if need be. If that fails,
// a message that came with no id is taken back.
func (c *Client) send(ctx context.Context, session string, e *envelope) (run string, err error) {
	e.wake.ID = cmp.Or(e.wake.ID, inbox.NewID())
	box := inbox.Inbox{Store: c.store, Session: session}
	message, stored := inbox.Of(e.wake)
	if stored {
		if _, err := box.Put(ctx, message); err != nil {
			return "", err
		}
	}
	if e.wake.Turn != nil {
		run, err = c.prompt(ctx, session, e.wake)
	} else {
		run, err = c.signal(ctx, session, e.wake, e.settings)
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

func (c *Client) signal(ctx context.Context, session string, wake api.Wake, settings api.TurnInput) (string, error) {
	options := c.startOptions(session)
	options.WorkflowExecutionErrorWhenAlreadyStarted = false
	run, err := c.temporal.SignalWithStartWorkflow(ctx, session, api.SignalWake, wake, options, api.WorkflowAgentTurn, settings)
	if err != nil {
		return "", fmt.Errorf("wake session %q: %w", session, explainID(err))
	}
	return run.GetRunID(), nil
}
