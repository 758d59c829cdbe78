package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
)

// runOutbox posts one session's deliveries to one webhook, the oldest first, and ends when none is left.
func runOutbox(ctx workflow.Context, outbox followup.Outbox) error {
	knocks := workflow.GetSignalChannel(ctx, api.SignalDispatch)
	for {
		for knocks.Len() > 0 {
			knocks.ReceiveAsync(nil) // The store says what there is to do.
		}
		if workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return workflow.NewContinueAsNewError(ctx, api.WorkflowOutbox, outbox)
		}
		var posting followup.Posting
		post := workflow.ExecuteActivity(withActivity(ctx, oneLine("post to "+outbox.Webhook), attemptTimeout), followUpActivities.Post, outbox)
		if err := post.Get(ctx, &posting); err != nil {
			return err
		}
		if !posting.More && knocks.Len() == 0 {
			return nil
		}
		if posting.Pause > 0 {
			pause := workflow.NewTimerWithOptions(ctx, time.Duration(posting.Pause), workflow.TimerOptions{Summary: oneLine("failed: " + posting.Error)})
			if err := pause.Get(ctx, nil); err != nil {
				return err
			}
		}
	}
}
