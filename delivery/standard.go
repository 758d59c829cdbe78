package delivery

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dormouse/dormouse/store"
)

const makeSecret = "make one with `echo whsec_$(openssl rand -base64 32)`"

type standardPayload struct {
	Type string `json:"type"`
	// Timestamp is when the event happened, not when it was sent.
	Timestamp time.Time    `json:"timestamp"`
	Data      standardData `json:"data"`
}

type standardData struct {
	// ID is that of the speech or the hold.
	ID      string `json:"id,omitempty"`
	Session string `json:"session"`
	Agent   string `json:"agent,omitempty"`
	Text    string `json:"text,omitempty"`
	Reason  string `json:"reason,omitempty"`
	By      string `json:"by,omitempty"`
}

func standardBody(e store.Errand) standardPayload {
	d := e.Delivery
	return standardPayload{
		Type: d.Event, Timestamp: e.CreatedAt.UTC(),
		Data: standardData{ID: d.About, Session: e.Session, Agent: d.Agent, Text: d.Text, Reason: d.Reason, By: d.By},
	}
}

func signer(secret string) (*standardwebhooks.Webhook, error) {
	if secret == "" {
		return nil, errors.New("secret: the standard format is always signed: " + makeSecret)
	}
	key, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return nil, errors.New("secret: it is not whsec_ and then a key in base64: " + makeSecret)
	}
	return key, nil
}

// sign dates each attempt anew, as a receiver refuses a signature that is minutes old.
func sign(header http.Header, secret, id string, body []byte) error {
	key, err := signer(secret)
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := key.Sign(id, now, body)
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return err
}
