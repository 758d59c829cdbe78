package render

import (
	"fmt"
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
		text += fmt.Sprintf(" (%s not reported)", Count(u.Unreported, "request"))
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

// Count writes a number with its noun, as "1 file" or "1,200 files".
func Count(n int, noun string) string { return phrase.Count(n, noun) }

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
