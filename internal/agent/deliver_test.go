package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

func TestTimerAndConditionOfAWaitThatAWakeEndedWakeNobody(t *testing.T) {
	t.Parallel()
	const wait = `await runtime.wait(3600, reason="nap", until=lambda: False)`
	for name, messageOf := range map[string]func(agent.Sleep) inbox.Message{
		"timer": agent.Sleep.TimerMessage,
		"condition": func(w agent.Sleep) inbox.Message {
			return w.ConditionMessage(agent.CheckResult{WakeText: "returned: 1"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(wait, wait)...)
			deliver := func(message inbox.Message) int64 {
				delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{message}})
				require.NoError(t, err)
				return delivered.Unread
			}
			_, in := r.generate()
			ended := r.runCell(in).Sleep
			r.inbox = deliver(inbox.Message{Key: "wake", Source: store.SourceSignal, Text: "up"})
			_, in = r.generate()
			current := r.runCell(in).Sleep

			assert.Zero(t, deliver(messageOf(*ended)))
			assert.Positive(t, deliver(messageOf(*current)))
		})
	}
}
