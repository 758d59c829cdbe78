package chaos

import (
	"slices"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

// checkDeliveries wants the webhook to have taken each hold and each confirmed message, in order, and
// to have been sent nothing else. It may be sent one again, but only just as it was.
func (a *audit) checkDeliveries(records []record) {
	due := a.announcements(records)
	first, taken := map[announcement]post{}, map[announcement]bool{}
	for _, p := range a.posts {
		ahead, wanted := due[p.announcement]
		earlier, again := first[p.announcement]
		switch {
		case !wanted:
			a.violated("the webhook was sent what it had no right to: %s", p.body)
		case again && (p.id != earlier.id || p.body != earlier.body):
			a.violated("a delivery changed between attempts: %+v, and then %+v", earlier, p)
		case ahead != announcement{} && !taken[ahead]:
			a.violated("%v overtook %v", p.announcement, ahead)
		}
		if !again {
			first[p.announcement] = p
		}
		if p.taken && taken[p.announcement] {
			a.redelivered++
		}
		taken[p.announcement] = taken[p.announcement] || p.taken
	}

	var ids []string
	for event := range due {
		a.delivered++
		if !taken[event] {
			a.violated("%v never reached the webhook", event)
		} else if slices.Contains(ids, first[event].id) {
			a.violated("%v has the id of another delivery", event)
		}
		ids = append(ids, first[event].id)
	}
}

// announcements returns what the transcript says that the webhook is due, each with the one that must
// be taken ahead of it. Approved speech joins the queue when it is approved, so it need only follow its hold.
func (a *audit) announcements(records []record) map[announcement]announcement {
	due := map[announcement]announcement{}
	var last announcement
	queue := func(next announcement) { due[next], last = last, next }
	heard := a.row.Parent == "" // A child speaks only to its parent.
	for _, c := range records {
		for _, call := range c.calls {
			if call.Status == store.CallHeld {
				queue(announcement{event: delivery.EventHeld, about: call.FollowUp})
			}
		}
		for _, speech := range c.speech {
			if speech.Status == store.SpeechHeld {
				queue(announcement{event: delivery.EventHeld, about: speech.id})
			} else if speech.Status == store.SpeechConfirmed && heard {
				queue(announcement{delivery.EventSpeech, speech.id, speech.Text})
			}
		}
	}
	for _, speech := range bodies[store.Speech](a.events) {
		if speech.Hold != "" && speech.Status == store.SpeechConfirmed && heard {
			due[announcement{delivery.EventSpeech, speech.Hold, speech.Text}] = announcement{event: delivery.EventHeld, about: speech.Hold}
		}
	}
	return due
}
