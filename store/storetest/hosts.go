package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

var hostTests = []test{
	{"ARenewalReplacesTheLease", func(t *testing.T, s fixture) {
		for _, lease := range []store.Lease{
			{Host: "B", Queue: "$q", Room: 9, Left: -time.Minute},
			{Host: "B", Queue: "$q", Room: 3, Left: time.Hour},
			{Host: "A", Queue: "q", Left: -time.Minute},
		} {
			require.NoError(t, s.RenewLease(s.ctx, lease))
		}
		leases, err := s.Leases(s.ctx)
		require.NoError(t, err)
		require.Len(t, leases, 2)
		assert.Negative(t, leases[0].Left)
		assert.InDelta(t, time.Hour, leases[1].Left, float64(10*time.Minute))
		leases[1].Left = 0
		assert.Equal(t, store.Lease{Host: "B", Queue: "$q", Room: 3}, leases[1])
	}},
	{"TheIdentityStays", func(t *testing.T, s fixture) {
		first, err := s.Identity(s.ctx)
		require.NoError(t, err)
		again, err := s.Identity(s.ctx)
		require.NoError(t, err)
		assert.NotEmpty(t, first)
		assert.Equal(t, first, again)
	}},
}
