package render

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func TestWhySaysWhatIsAwaitedAndHowToMoveIt(t *testing.T) {
	var (
		soon     = now.Add(5 * time.Minute)
		asleep   = api.State{Status: api.StatusYielded, Reason: "the build"}
		timed    = api.State{Status: api.StatusYielded, Reason: "the build", WakeAt: soon}
		spent    = api.State{Status: api.StatusExhausted, Reason: "the budget of 500 tokens is spent"}
		daily    = api.Budget{Tokens: 500, Per: api.Duration(24 * time.Hour)}
		delivery = &store.Delivery{Webhook: "slack", Attempts: 4, LastError: "HTTP 500"}
		limited  = &starter.Failure{Error: "HTTP 429: slow\ndown", Attempts: 2, RetryAt: soon}
		jobs     = []store.Job{{PID: 7, Command: "make\nall", Began: now.Add(-time.Hour)}}
		out      strings.Builder
	)
	for _, why := range []starter.Explanation{
		{WaitingFor: starter.AwaitsTimer, State: timed},
		{WaitingFor: starter.AwaitsWake, State: asleep, Delivery: delivery},
		{WaitingFor: starter.AwaitsCondition, State: timed, Every: api.Duration(time.Minute)},
		{WaitingFor: starter.AwaitsJob, State: timed, Jobs: jobs},
		{WaitingFor: starter.AwaitsTimer, State: timed, Jobs: jobs},
		{WaitingFor: starter.AwaitsPerson, State: timed, Holds: []string{"say_a", "say_b"}, Children: []string{"c1"}},
		{WaitingFor: starter.AwaitsChildren, Children: []string{"c1", "c2", "c3", "c4"}},
		{WaitingFor: starter.AwaitsModel, Since: now.Add(-time.Minute), Failure: limited},
		{WaitingFor: starter.AwaitsCell, Since: now.Add(-time.Minute), Holds: []string{"say_a"}},
		{WaitingFor: starter.AwaitsStep},
		{WaitingFor: starter.AwaitsProvider, Failure: limited},
		{WaitingFor: starter.AwaitsRetry, Failure: &starter.Failure{Error: "disk full"}},
		{WaitingFor: starter.AwaitsWorkflowTask, Failure: &starter.Failure{Error: "panic"}},
		{WaitingFor: starter.AwaitsWorker, TaskQueue: "q", State: asleep},
		{WaitingFor: starter.AwaitsWorker, TaskQueue: "q", OtherStore: true},
		{WaitingFor: starter.AwaitsEngine, State: timed},
		{WaitingFor: starter.AwaitsBudget, State: spent, Budget: &starter.Allowance{Limit: daily, Exhausted: true, RenewsAt: soon}},
		{WaitingFor: starter.AwaitsBudget, State: spent, Budget: &starter.Allowance{Limit: daily}},
		{WaitingFor: starter.AwaitsBudget, State: spent, Budget: &starter.Allowance{Limit: api.Budget{USD: 2}, Exhausted: true}},
		{WaitingFor: starter.AwaitsBudget, State: spent},
		{WaitingFor: starter.AwaitsResume, State: api.State{Status: api.StatusExhausted}},
		{WaitingFor: starter.AwaitsResume, State: api.State{Status: api.StatusTimeout}},
		{WaitingFor: starter.AwaitsResume, State: api.State{Status: api.StatusFailed, Reason: "HTTP 401: bad key"}},
		{WaitingFor: starter.AwaitsResume, State: api.State{Status: api.StatusCancelled}},
		{WaitingFor: starter.AwaitsWebhook, Delivery: delivery},
		{WaitingFor: starter.AwaitsNothing},
	} {
		why.Session = "alice"
		fmt.Fprintln(&out, Why(why, "dormouse worker", now))
	}
	assertGolden(t, "why", out.String())
}
