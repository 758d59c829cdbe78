package delivery

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/dormouse/dormouse/store"
)

// The events that a [Webhook] can be sent.
const (
	EventSpeech    = "speech"    // speech was confirmed
	EventHeld      = "held"      // speech or a tool call waits for a person
	EventFailed    = "failed"    // a turn failed, timed out, or was cut or refused
	EventExhausted = "exhausted" // a turn spent its steps or its budget
)

var events = []string{EventSpeech, EventHeld, EventFailed, EventExhausted}

// Format is the shape of a webhook's requests.
type Format string

// The formats.
const (
	FormatStandard Format = "standard" // JSON, signed as Standard Webhooks has it
	FormatSlack    Format = "slack"    // a message for an incoming webhook of Slack's
)

const (
	defaultTimeout = 15 * time.Second
	defaultGiveUp  = 72 * time.Hour
	// maxCarriedBytes is how much of its files a request holds.
	maxCarriedBytes = 10 << 20
)

// A Webhook is a place that events are posted to, at least once each.
type Webhook struct {
	// URL counts as a secret, and is in no error.
	URL string
	// Format is FormatStandard by default.
	Format Format
	// Secret signs the standard format: "whsec_", then a key in base64.
	Secret  string
	Headers map[string]string
	// Events are those that it is sent. The default is all four.
	Events []string
	// Agents are the profiles whose sessions it hears of, where "default" stands for a session that
	// names none. The default is every session.
	Agents []string
	// Timeout bounds one attempt. The default is 15 seconds.
	Timeout time.Duration
	// GiveUp is how long a delivery is tried before it is recorded as failed. The default is 72 hours.
	GiveUp time.Duration
	// Unready, if set, says why URL, Secret or Headers cannot be used yet, and how to mend that. Events
	// are still kept for the webhook, and each attempt fails with this message and sends nothing.
	Unready string
}

// Validate reports the first value that cannot be used, by its key in the config file.
func (w Webhook) Validate() error {
	for _, event := range w.Events {
		if !slices.Contains(events, event) {
			return fmt.Errorf("events: %q is not an event: use %s", event, strings.Join(events, ", "))
		}
	}
	switch {
	case w.Format != "" && w.Format != FormatStandard && w.Format != FormatSlack:
		return fmt.Errorf("format: %q is not a format: use %s or %s", w.Format, FormatStandard, FormatSlack)
	case w.Timeout < 0 || w.GiveUp < 0:
		return errors.New("timeout and give_up: want durations above zero")
	case w.Format == FormatSlack && w.Secret != "":
		return errors.New("secret: Slack checks no signature, as its URL is the secret: remove it")
	case w.Unready != "":
		return nil
	}
	if u, err := url.Parse(w.URL); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("url: it is not an HTTP URL: use one such as https://example.com/hooks/dormouse")
	}
	for _, name := range slices.Sorted(maps.Keys(w.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(w.Headers[name]) {
			return errors.New("headers: one of them cannot be sent: take spaces out of the names, and line ends out of the values")
		}
	}
	if w.Format == FormatSlack {
		return nil
	}
	_, err := signer(w.Secret)
	return err
}

// Wants reports whether the webhook is sent an event from a session with that profile.
func (w Webhook) Wants(event, agent string) bool {
	return (len(w.Events) == 0 || slices.Contains(w.Events, event)) &&
		(len(w.Agents) == 0 || slices.Contains(w.Agents, cmp.Or(agent, "default")))
}

// Carries returns those of an event's files whose content a request has room for. Slack takes none.
func (w Webhook) Carries(files []store.File) (carried []store.File) {
	room := int64(maxCarriedBytes)
	for _, file := range files {
		if w.Format != FormatSlack && file.Size <= room {
			carried, room = append(carried, file), room-file.Size
		}
	}
	return carried
}

// Patience returns GiveUp, or its default.
func (w Webhook) Patience() time.Duration { return cmp.Or(w.GiveUp, defaultGiveUp) }
