package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

func TestTimerOfAWaitThatAWakeEndedWakesNobody(t *testing.T) {
	r := newRig(t, cells(nap, nap)...)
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

	assert.Zero(t, deliver(ended.TimerMessage()))
	assert.Positive(t, deliver(current.TimerMessage()))
}
