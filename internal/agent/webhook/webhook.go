// Package webhook posts an agent's events to a [delivery.Webhook], signed or in Slack's format. It makes one
// attempt at a time, and retries nothing.
package webhook

import (
	"cmp"
	"slices"
	"time"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

const (
	defaultTimeout = 15 * time.Second
	defaultGiveUp  = 72 * time.Hour
	// maxCarriedBytes is how much of its files a request holds.
	maxCarriedBytes = 10 << 20
)

// Wants reports whether the webhook is sent an event from a session with that profile.
func Wants(w delivery.Webhook, event, agent string) bool {
	return (len(w.Events) == 0 || slices.Contains(w.Events, event)) &&
		(len(w.Agents) == 0 || slices.Contains(w.Agents, cmp.Or(agent, "default")))
}

// Carries returns those of an event's files whose content a request has room for. Slack takes none.
func Carries(w delivery.Webhook, files []store.File) (carried []store.File) {
	room := int64(maxCarriedBytes)
	for _, file := range files {
		if w.Format != delivery.FormatSlack && file.Size <= room {
			carried = append(carried, file)
			room -= file.Size
		}
	}
	return carried
}

// GiveUpAfter returns how long a delivery to the webhook is tried.
func GiveUpAfter(w delivery.Webhook) time.Duration { return cmp.Or(w.GiveUp, defaultGiveUp) }
