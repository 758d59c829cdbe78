package starter

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/approval"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// ErrDecided means that a hold has another verdict, or has expired. The first verdict stands.
var ErrDecided = errors.New("it is decided already")

var (
	childKinds = []store.FollowUpKind{store.FollowUpAgent, store.FollowUpChain}
	openStages = []store.Stage{store.StageFiled, store.StageStarted}
)

// FollowUps returns all of a session's holds, children and deliveries, oldest first.
func (c *Client) FollowUps(ctx context.Context, session string) ([]store.FollowUp, error) {
	if session == "" { // To the store, no name means all sessions.
		return nil, limits.CheckName(session)
	}
	return c.store.FollowUps(ctx, store.FollowUpFilter{Session: session})
}

// Held returns the speech and the tool calls that wait for a person, oldest first: those of one session and
// its descendants, or with "" those of all.
func (c *Client) Held(ctx context.Context, session string) ([]store.FollowUp, error) {
	return approval.Waiting(ctx, c.store, session)
}

// Approve lets the hold with the verdict's ID go ahead, as the verdict's Text if that is set. It
// returns the hold once a worker has recorded the verdict, and so waits for one until ctx ends.
//
// Its error wraps [store.ErrNotFound] if there is no such hold, [ErrInvalid] if the verdict cannot be
// used, or [ErrDecided] if another came first. With the last it returns the hold too.
func (c *Client) Approve(ctx context.Context, verdict api.Verdict) (store.FollowUp, error) {
	return c.decide(ctx, api.SignalApprove, verdict)
}

// Reject drops the hold with the verdict's ID, and tells the agent the verdict's Reason. It returns as
// [Client.Approve] does.
func (c *Client) Reject(ctx context.Context, verdict api.Verdict) (store.FollowUp, error) {
	if verdict.Text != "" {
		return store.FollowUp{}, limits.Invalidf("text: a rejection has no edit: give a reason instead")
	}
	return c.decide(ctx, api.SignalReject, verdict)
}

func (c *Client) decide(ctx context.Context, signal string, verdict api.Verdict) (store.FollowUp, error) {
	verdict.Token = rand.Text()
	if err := verdict.Validate(); err != nil {
		return store.FollowUp{}, invalid(err)
	}
	hold, err := c.Hold(ctx, verdict.ID)
	switch {
	case err != nil:
		return hold, err
	case hold.Verdict != nil:
		return hold, decided(hold)
	case hold.Kind == store.FollowUpCall && verdict.Text != "" && !isObject(verdict.Text):
		return hold, limits.Invalidf(`text: hold %s is a tool call: give all of its arguments as one JSON object, such as {"id": 7}`, hold.ID)
	case c.temporal == nil:
		return hold, errNoTemporal
	}

	options := client.StartWorkflowOptions{ID: hold.ID, TaskQueue: cmp.Or(hold.Queue, c.queue)}
	if _, err := c.temporal.SignalWithStartWorkflow(ctx, hold.ID, signal, verdict, options, api.WorkflowHold); err != nil {
		return hold, fmt.Errorf("%s hold %s: %w", signal, hold.ID, err)
	}
	hold, err = c.awaitVerdict(ctx, hold.ID, verdict.Token)
	if err == nil && hold.Verdict.Token != verdict.Token {
		err = decided(hold)
	}
	return hold, err
}

// Hold returns a hold, whether or not it is decided, or an error that wraps [store.ErrNotFound].
func (c *Client) Hold(ctx context.Context, id string) (store.FollowUp, error) {
	followUp, err := c.store.FollowUp(ctx, id)
	if err == nil && !followUp.IsHold() {
		err = store.ErrNotFound
	}
	if err != nil {
		return store.FollowUp{}, fmt.Errorf("hold %q: %w", id, err)
	}
	return followUp, nil
}

func (c *Client) awaitVerdict(ctx context.Context, id, token string) (store.FollowUp, error) {
	for pause := busyPoll; ; pause = slower(pause) {
		if err := sleep(ctx, pause); err != nil {
			return store.FollowUp{}, fmt.Errorf("the verdict on hold %s is sent, and no worker has recorded it yet: %w", id, err)
		}
		switch hold, err := c.Hold(ctx, id); {
		case err == nil && hold.Verdict != nil, err != nil && ctx.Err() == nil:
			return hold, err
		case hold.Call != nil && hold.Call.Refused == token:
			return hold, limits.Invalidf("text: %s: hold %s still waits", hold.Call.Refusal, id)
		}
	}
}

// decided is the [ErrDecided] of a hold that has a verdict.
func decided(hold store.FollowUp) error {
	verdict := hold.Verdict
	what := "rejected"
	switch {
	case verdict.Expired:
		what = "it expired"
	case verdict.Cancelled:
		what = verdict.Reason
	case verdict.Approved:
		what = "approved"
	}
	if verdict.By != "" && !verdict.Expired {
		what += " by " + verdict.By
	}
	return fmt.Errorf("hold %s: %w: %s at %s", hold.ID, ErrDecided, what, verdict.At.UTC().Format(time.RFC3339))
}

func isObject(text string) bool {
	var object map[string]json.RawMessage
	return json.Unmarshal([]byte(text), &object) == nil && object != nil
}

// CancelHolds rejects what the session and its descendants have waiting for a person, and returns those
// holds' ids. It wakes nobody, so it is for a turn that has ended or is to be cancelled.
// Cancelling an open turn does this too.
func (c *Client) CancelHolds(ctx context.Context, session string) (cancelled []string, _ error) {
	if session == "" { // To the store, no name means all sessions.
		return nil, limits.CheckName(session)
	}
	holds, err := approval.CancelHolds(ctx, c.store, session, time.Now())
	for _, hold := range holds {
		cancelled = append(cancelled, hold.ID)
		if c.temporal != nil && err == nil {
			err = ignoreNotFound(c.temporal.CancelWorkflow(ctx, hold.ID, ""))
		}
	}
	return cancelled, err
}
