package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// schedule starts pending chains each time that a worker says there are some. In between it holds
// no timer, so an idle scheduler adds nothing to its history.
func schedule(ctx workflow.Context, input converter.RawValue) error {
	var in api.SchedulerInput
	if err := decode(input, &in); err != nil {
		return invalidInput(err)
	}
	disconnected, signals := disconnect(ctx), workflow.GetSignalChannel(ctx, wire.SignalDispatch)
	for {
		if err := workflow.Await(ctx, func() bool { return signals.Len() > 0 }); err != nil {
			return err
		}
		for signals.Len() > 0 { // One look answers them all.
			signals.ReceiveAsync(new(converter.RawValue))
		}
		if err := runLocal(disconnected, nil, chainActivities.Dispatch, in); err != nil {
			return err
		}
		// A signal that this drops is sent again, for as long as anything is pending.
		if ctx.Err() == nil && historyLong(ctx) {
			return workflow.NewContinueAsNewError(ctx, api.WorkflowScheduler, in)
		}
	}
}
