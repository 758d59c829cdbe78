package config

import (
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/delivery"
)

// Webhook is an entry under `webhooks` in the config file. Its URL, Secret and Headers may hold ${NAME}.
type Webhook delivery.Webhook

// Variables names, in order, the variables that the entry reads.
func (w Webhook) Variables() []string {
	return variables(w.Headers, Interpolated{"url": w.URL, "secret": w.Secret})
}

// Expand fills in the variables. If one is unset the webhook is unready, and its deliveries wait for
// a worker that has it.
func (w Webhook) Expand() delivery.Webhook {
	if unset := Unset(w.Variables()); len(unset) > 0 {
		w.Unready = fmt.Sprintf("the worker lacks %s: set that, and start the worker again", strings.Join(unset, " and "))
	}
	w.URL, w.Secret, w.Headers = expand(w.URL), expand(w.Secret), Interpolated(w.Headers).Expand()
	return delivery.Webhook(w)
}

func (s *Settings) readWebhooks(webhooks node) error {
	s.Webhooks = map[string]Webhook{}
	return webhooks.each(func(name string, n node) (err error) {
		if name == "" {
			return n.errorf("a webhook needs a name: give it one")
		}
		s.Webhooks[name], err = readWebhook(n)
		return err
	})
}

func readWebhook(n node) (Webhook, error) {
	var w Webhook
	var format, variable string
	err := n.fields(map[string]reader{
		"url":        into(&w.URL, node.template),
		"format":     like(choice(&format, string(delivery.FormatStandard), string(delivery.FormatSlack))),
		"secret":     into(&w.Secret, node.template),
		"secret_env": into(&variable, node.variable),
		"headers":    into((*Interpolated)(&w.Headers), node.interpolated),
		"events":     into(&w.Events, node.filter),
		"agents":     into(&w.Agents, node.filter),
		"timeout":    into(&w.Timeout, node.duration),
		"give_up":    into(&w.GiveUp, node.duration),
	})
	switch {
	case err != nil:
		return w, err
	case variable != "" && w.Secret != "":
		return w, n.errorf("secret and secret_env both give its secret: keep one of them")
	case variable != "":
		w.Secret = "${" + variable + "}"
	}
	w.Format = delivery.Format(format)
	for i, event := range w.Events {
		w.Events[i] = strings.ToLower(event)
	}
	if err := w.sample().Validate(); err != nil {
		return w, n.errorf("%w", err)
	}
	return w, nil
}

// sample has good values where the entry has variables, which only the worker need have.
func (w Webhook) sample() delivery.Webhook {
	if reference.MatchString(w.URL) {
		w.URL = "https://example.com"
	}
	if reference.MatchString(w.Secret) {
		w.Secret = "whsec_c2FtcGxl"
	}
	return delivery.Webhook(w)
}
