package delivery

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/net/http/httpguts"
)

// The events that a [Webhook] can be sent.
const (
	EventSpeech    = "speech"    // speech was confirmed
	EventHeld      = "held"      // speech or a tool call waits for a person
	EventFailed    = "failed"    // a turn failed, timed out, or was cut or refused
	EventExhausted = "exhausted" // a turn spent its steps or its budget
)

// Format is the shape of a webhook's requests.
type Format string

// The formats.
const (
	FormatStandard Format = "standard" // JSON, signed as Standard Webhooks has it
	FormatSlack    Format = "slack"    // a message for an incoming webhook of Slack's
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
	// Unready, if set, says why URL, Secret or Headers cannot be used yet, and how to fix that. Events
	// are still kept for the webhook, and each attempt fails with this message and sends nothing.
	Unready string
}

const makeSecret = "make one with `echo whsec_$(openssl rand -base64 32)`"

var events = []string{EventSpeech, EventHeld, EventFailed, EventExhausted}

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
	if w.Secret == "" {
		return errors.New("secret: the standard format is always signed: " + makeSecret)
	}
	if _, err := standardwebhooks.NewWebhook(w.Secret); err != nil {
		return errors.New("secret: it is not whsec_ and then a key in base64: " + makeSecret)
	}
	return nil
}
