package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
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

func TestStreamShowsFollowUpsAndAsides(t *testing.T) {
	s := newScreen(false, 0)
	s.Advise, s.Number = true, true
	finished := result(store.ResultCompleted, "(executed with no output)")
	finished.Output = `{"total":3}`
	for i, body := range []store.Body{
		store.Briefing{Text: strings.Repeat("You answer\ntickets. ", 50)},
		store.UserMessage{Source: store.SourceSchedule, Text: "look at the queue"},
		store.ModelResponse{Step: 1, ToolCalls: []store.ToolCall{python("…")}},
		store.HostCall{Name: "tools.crm.lookup", Arguments: `{"id":7}`, Status: store.CallCompleted, Result: `"Ada"`},
		store.HostCall{Name: "tools.billing.refund", Arguments: `{"usd":20}`, Status: store.CallHeld, FollowUp: "call_b"},
		store.Speech{Status: store.SpeechHeld, Text: "Refunded.", Reason: "a person reviews"},
		store.ToolResult{Status: store.ResultYielded, Content: "[now]\nYielded: paid", Wait: &store.Wait{Reason: "paid", Every: api.Duration(time.Minute)}},
		store.Speech{Status: store.SpeechConfirmed, Text: "Refunded, Ada.", Hold: "say_a", By: "bo"},
		store.Speech{Status: store.SpeechRejected, Text: "No.", Reason: "rude", Hold: "say_c", By: "bo"},
		store.HostCall{Name: "tools.billing.refund", Arguments: `{"usd":20}`, Status: store.CallError, Result: "no funds", Hold: "call_b", By: "bo"},
		store.UserMessage{Source: store.SourceFollowUp, Text: "say_a was approved"},
		store.UserMessage{Source: store.SourceCondition},
		store.Notice{Notes: []string{"the kernel was restored"}},
		store.Compaction{Through: 7, Summary: "Ada wants a refund."},
		finished,
	} {
		s.Event(store.Event{ID: "say_a", Seq: int64(i + 1), Body: body})
	}
	assertGolden(t, "errands", s.String())
}

func TestSpendCountsChildrenAndSaysWhatIsLeft(t *testing.T) {
	own, child := usage(1000, 200, 2, 0), usage(300, 0, 1, 0)
	own.USD, child.USD = 0.5, 0.003
	spend := starter.Spend{Children: child, Budget: &starter.Allowance{
		Limit: api.Budget{Tokens: 5000, USD: 2, Per: api.Duration(time.Hour)}, SpentTokens: 1500, SpentUSD: 0.503, RenewsAt: now.Add(5 * time.Minute),
	}}
	assert.Equal(t, "spent 1,500 tokens and $0.50, of which its children 300 tokens and $0.0030"+
		" · budget: 1,500 of 5,000 tokens and $0.50 of $2.00 used, renews in 5m", Spend(own, spend, now))

	var out strings.Builder
	row := store.Session{Name: "alice", Profile: store.Profile{Agent: "support"}, Usage: own, UpdatedAt: now}
	Sessions(&out, []store.Session{row}, map[string]starter.Spend{"alice": spend}, now)
	assert.Regexp(t, `AGENT +MODEL +TOKENS +COST.*\nalice +0 +support +- +1,500 +\$0\.50 `, out.String())
}
