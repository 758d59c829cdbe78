package workflows_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
)

// stalling holds back the first delivery, as a worker that is paused would, and lists the claims.
type stalling struct {
	store.Store
	stalled, resume, delivered chan struct{}

	mu     sync.Mutex
	once   bool
	claims []string
}

func (s *stalling) Deliver(ctx context.Context, session string, messages []store.InboxMessage) (int64, error) {
	s.mu.Lock()
	stall := len(messages) > 0 && !s.once
	s.once = s.once || stall
	s.mu.Unlock()
	if stall {
		defer close(s.delivered)
		close(s.stalled)
		<-s.resume
	}
	return s.Store.Deliver(ctx, session, messages)
}

func (s *stalling) Claim(ctx context.Context, session, run string, profile store.Profile) (store.Session, error) {
	s.mu.Lock()
	s.claims = append(s.claims, run)
	s.mu.Unlock()
	return s.Store.Claim(ctx, session, run, profile)
}

func TestRunThatHasEndedCannotTakeTheSessionBack(t *testing.T) {
	r := scripted(t, Code(gated))
	r.worker.Stop()
	paused := &stalling{Store: r.store, stalled: make(chan struct{}), resume: make(chan struct{}), delivered: make(chan struct{})}
	r.store = paused
	r.startWorker()
	first := r.prompt()
	<-paused.stalled
	require.NoError(t, temporal.TerminateWorkflow(r.ctx, r.name, "", "test"))
	second := r.startGated()

	close(paused.resume)
	<-paused.delivered
	r.wake(api.Wake{})
	r.openGate()
	r.completes(second)
	r.worker.Stop() // It waits for the zombie.

	assert.Equal(t, []string{first.RunID(), second.RunID()}, paused.claims)
	assert.Equal(t, []store.ResultStatus{store.ResultCompleted}, r.statuses())
	assert.Equal(t, []string{"go", "go", ""}, r.messages())
	r.startWorker()
}
