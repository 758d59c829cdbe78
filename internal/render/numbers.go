package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

// tokensInAndOut spells usage out. What a provider did not report is never shown as zero.
func tokensInAndOut(u api.Usage) string {
	if u.Unreported == u.Requests {
		return "tokens not reported"
	}
	text := fmt.Sprintf("%s tokens in, %s out", humanize.Comma(u.InputTokens), humanize.Comma(u.OutputTokens))
	if u.Unreported > 0 {
		text += fmt.Sprintf(" (%s not reported)", phrase.Count(u.Unreported, "request"))
	}
	return text
}

// totalTokens is usage for a table: "1,200", "1,200+" if some was not reported, "?" if none was.
func totalTokens(u api.Usage) string {
	total := humanize.Comma(u.InputTokens + u.OutputTokens)
	switch u.Unreported {
	case 0:
		return total
	case u.Requests:
		return "?"
	}
	return total + "+"
}

// relative says roughly how far t is from now, as "5m ago" or "in 2d".
func relative(t, now time.Time) string {
	const day = 24 * time.Hour
	var span string
	switch d := t.Sub(now).Abs(); {
	case d < time.Second:
		return "now"
	case d < 2*time.Minute:
		span = fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		span = fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		span = fmt.Sprintf("%dh", d/time.Hour)
	default:
		span = fmt.Sprintf("%dd", d/day)
	}
	if t.After(now) {
		return "in " + span
	}
	return span + " ago"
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
