package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/store"
)

func TestHoldsHideNothingFromWhoDecides(t *testing.T) {
	var out strings.Builder
	Holds(&out, []store.FollowUp{
		{ID: "say_a", Session: "alice", CreatedAt: now, Reason: "a person reviews", Text: "Hello\rBye\u200b\U000e0041\nsay_b · session bob"},
		{ID: "call_b", Session: "bob", CreatedAt: now.Add(-time.Hour), ExpiresAt: now.Add(3 * time.Hour), Call: &store.HeldCall{Name: "billing.refund", Arguments: []byte(`{"usd":20,"to":"\u003cb\u003e"}`)}},
	}, now)
	assertGolden(t, "holds", out.String())

	out.Reset()
	Holds(&out, []store.FollowUp{{Text: strings.Repeat(strings.Repeat("Z", 1000)+"\n", 100)}}, now)
	assert.Equal(t, 100_000, strings.Count(out.String(), "Z"))
}
