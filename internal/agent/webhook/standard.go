package webhook

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

type standardPayload struct {
	Type string `json:"type"`
	// Timestamp is when the event happened, not when it was sent.
	Timestamp time.Time    `json:"timestamp"`
	Data      standardData `json:"data"`
}

type standardData struct {
	// ID is that of the speech or the hold.
	ID      string         `json:"id,omitempty"`
	Session string         `json:"session"`
	Agent   string         `json:"agent,omitempty"`
	Context api.Context    `json:"context,omitempty"`
	Text    string         `json:"text,omitempty"`
	Reason  string         `json:"reason,omitempty"`
	By      string         `json:"by,omitempty"`
	Link    string         `json:"link,omitempty"`
	Files   []standardFile `json:"files,omitempty"`
}

type standardFile struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// Content is in base64. It is null for a file that the request has no room for.
	Content []byte `json:"content"`
}

func standardBody(followUp store.FollowUp, carried []delivery.File) standardPayload {
	d := followUp.Delivery
	data := standardData{ID: d.About, Session: followUp.Session, Agent: d.Agent, Context: d.Context, Text: d.Text, Reason: d.Reason, By: d.By, Link: d.Link}
	for _, file := range d.Files {
		listed := standardFile{Path: file.Path, Size: file.Size}
		if i := slices.IndexFunc(carried, func(f delivery.File) bool { return f.Path == file.Path }); i >= 0 {
			listed.Content = append([]byte{}, carried[i].Data...)
		}
		data.Files = append(data.Files, listed)
	}
	return standardPayload{Type: d.Event, Timestamp: followUp.CreatedAt.UTC(), Data: data}
}

// sign adds the signature's headers. It dates each attempt anew, as a receiver refuses a signature that is minutes old.
func sign(header http.Header, secret, id string, body []byte) error {
	key, err := standardwebhooks.NewWebhook(secret)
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
