package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func TestSessionsLineUp(t *testing.T) {
	session := func(name string, state api.State, u api.Usage, age time.Duration) sessions.Listing {
		return sessions.Listing{Session: store.Session{Name: name, Profile: store.Profile{Model: "ollama/qwen3"}, State: state, Usage: u, UpdatedAt: now.Add(-age)}}
	}
	asleep := func(reason string, until time.Time) api.State {
		return api.State{Status: api.StatusYielded, Step: 2, Reason: reason, WakeAt: until}
	}
	var out strings.Builder
	Sessions(&out, []sessions.Listing{
		session("alice", api.State{Status: api.StatusRunning, Step: 1}, api.Usage{}, 0),
		session("build", asleep("the build to finish", now.Add(5*time.Minute)), usage(1200, 34, 2, 0), 12*time.Second),
		session("眠り鼠", asleep("an answer", time.Time{}), usage(0, 0, 2, 2), 3*time.Hour),
		session("late", asleep(strings.Repeat("very ", 20), now.Add(-time.Hour)), usage(900, 9, 3, 1), 26*time.Hour),
		session("odd\x1b[2J\n!", api.State{Status: api.StatusFailed, Step: 112, Reason: "a bad key"}, usage(2e6, 5, 112, 0), 240*time.Hour),
	}, now)
	assertGolden(t, "sessions", out.String())
}

func TestSpendCountsChildrenAndSaysWhatIsLeft(t *testing.T) {
	own, child := usage(1000, 200, 2, 0), usage(300, 0, 1, 0)
	own.USD, child.USD = 0.5, 0.003
	spend := starter.Spend{Children: child, Budget: &starter.Allowance{
		Limit: api.Budget{Tokens: 5000, USD: 2, Per: api.Duration(time.Hour)}, SpentTokens: 1500, SpentUSD: 0.503, RenewsAt: now.Add(5 * time.Minute),
	}}
	assert.Equal(t, "spent 1,500 tokens and $0.50, of which its children 300 tokens and $0.0030"+
		" · budget: 1,500 of 5,000 tokens and $0.50 of $2.00 used, renews in 5m", spendLine(own, spend, now))

	var out strings.Builder
	row := store.Session{Name: "alice", Profile: store.Profile{Agent: "support"}, Usage: own, UpdatedAt: now}
	Sessions(&out, []sessions.Listing{{Session: row, Spend: spend}}, now)
	assert.Regexp(t, `AGENT +MODEL +TOKENS +COST.*\nalice +0 +support +- +1,500 +\$0\.50 `, out.String())
}
