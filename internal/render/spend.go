package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
)

// Spend says what a session and its children have used, and how much of its budget that leaves.
func Spend(own api.Usage, spend starter.Spend, now time.Time) string {
	own.Merge(spend.Children)
	text := "spent " + cost(own)
	if spend.Children.Requests > 0 {
		text += ", of which its children " + cost(spend.Children)
	}
	budget := spend.Budget
	if budget == nil {
		return text
	}
	var used []string
	if budget.Limit.Tokens > 0 {
		used = append(used, fmt.Sprintf("%s of %s tokens", humanize.Comma(budget.SpentTokens), humanize.Comma(budget.Limit.Tokens)))
	}
	if budget.Limit.USD > 0 {
		used = append(used, dollars(budget.SpentUSD)+" of "+dollars(budget.Limit.USD))
	}
	text += " · budget: " + strings.Join(used, " and ") + " used"
	switch {
	case budget.Limit.Per == 0:
		return text + " in the turn"
	case budget.RenewsAt.IsZero():
		return text + ", per " + budget.Limit.Per.String()
	}
	return text + ", renews " + relative(budget.RenewsAt, now)
}

func cost(u api.Usage) string {
	tokens := strings.Replace(spentTokens(u), "?", "an unreported number of", 1) + " tokens"
	if u.USD == 0 {
		return tokens
	}
	return tokens + " and " + dollars(u.USD)
}

// spentTokens is [totalTokens], or "~1,200" where estimates stand in for counts.
func spentTokens(u api.Usage) string {
	if u.EstimatedTokens > 0 {
		return "~" + humanize.Comma(u.Total())
	}
	return totalTokens(u)
}

// dollars never rounds a cost down to nothing.
func dollars(usd float64) string {
	switch {
	case usd == 0 || usd >= 0.1:
		return fmt.Sprintf("$%.2f", usd)
	case usd < 0.0001:
		return "<$0.0001"
	}
	return fmt.Sprintf("$%.4f", usd)
}
