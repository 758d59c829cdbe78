package storetest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// fencedWrites are the calls that take a fence.
var fencedWrites = map[string]func(context.Context, store.Store, store.Fence) error{
	"Append": func(ctx context.Context, s store.Store, fence store.Fence) error {
		_, err := s.Append(ctx, everything(fence, "fenced"))
		return err
	},
	"StartDraft": func(ctx context.Context, s store.Store, fence store.Fence) error {
		return s.StartDraft(ctx, fence, store.Draft{ID: "fenced"})
	},
	"BeginExecution": func(ctx context.Context, s store.Store, fence store.Fence) error {
		_, err := s.BeginExecution(ctx, fence, store.Execution{ID: "fenced", Kernel: "fenced"})
		return err
	},
	"BeginExecution again": func(ctx context.Context, s store.Store, fence store.Fence) error {
		_, err := s.BeginExecution(ctx, fence, store.Execution{ID: "x"})
		return err
	},
}

var fenceTests = []test{
	{"AWrongFenceFailsWithItsFirstFaultAndChangesNothing", func(t *testing.T, s fixture) {
		old := fill(s, "alice")
		s.claim("alice", "owner")
		before := survey(s, "alice")
		for fence, want := range map[store.Fence]error{
			{Session: "nobody", Run: "stranger", Head: 9}: store.ErrNotFound,
			{Session: "alice", Run: "stranger", Head: 9}:  store.ErrNotOwner,
			old: store.ErrNotOwner,
			{Session: "alice", Run: "owner", Head: old.Head - 1}:                          store.ErrConflict,
			{Session: "alice", Run: "owner", Head: old.Head + 1}:                          store.ErrConflict,
			{Session: "alice", Run: "owner", Head: old.Head, Status: api.StatusCancelled}: store.ErrConflict,
		} {
			for name, write := range fencedWrites {
				assert.ErrorIs(t, write(s.ctx, s.Store, fence), want, "%s at %+v", name, fence)
			}
		}
		assert.Equal(t, before, survey(s, "alice"))
		assert.Empty(t, s.committed("alice", "fenced"))
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "nobody"), store.ErrNotFound)
	}},

	{"ACancelledCallChangesNothing", func(t *testing.T, s fixture) {
		fence := fill(s, "alice")
		before := survey(s, "alice")
		cancelled, cancel := context.WithCancel(s.ctx)
		cancel()
		for name, write := range fencedWrites {
			assert.ErrorIs(t, write(cancelled, s.Store, fence), context.Canceled, name)
		}
		assert.Equal(t, before, survey(s, "alice"))
	}},
}
