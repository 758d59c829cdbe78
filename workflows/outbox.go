package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// runOutbox posts one session's deliveries to one webhook, the oldest first, and ends when none is left.
func runOutbox(ctx workflow.Context, outbox followup.Outbox) error {
	signals := workflow.GetSignalChannel(ctx, wire.SignalDispatch)
	for {
		for signals.Len() > 0 {
			signals.ReceiveAsync(nil) // The store says what there is to do.
		}
		if historyLong(ctx) {
			return workflow.NewContinueAsNewError(ctx, wire.WorkflowOutbox, outbox)
		}
		var posting followup.Posting
		post := workflow.ExecuteActivity(withActivity(ctx, "post to "+outbox.Webhook, 0), followUpActivities.Post, outbox)
		if err := post.Get(ctx, &posting); err != nil {
			return err
		}
		if !posting.More && signals.Len() == 0 {
			return nil
		}
		if posting.Pause > 0 {
			pause := newTimer(ctx, time.Duration(posting.Pause), "failed: "+posting.Error)
			if err := pause.Get(ctx, nil); err != nil {
				return err
			}
		}
	}
}
