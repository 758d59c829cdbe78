// Package inbox is the one way into a session. A sender stores its message here and then signals, the
// workflow stores whatever it is signalled, and a worker stores what a closed run never got to. All three
// name a message alike, so the model reads it once. The package may not import Temporal.
package inbox

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Message is a prompt or a wake on its way to the inbox.
type Message struct {
	// Key is the same each time that this message is sent.
	Key    string       `json:"key"`
	At     time.Time    `json:"at"`
	Source store.Source `json:"source"`
	Text   string       `json:"text,omitempty"`
	// Blob names the text in the store, in place of Text.
	Blob string `json:"blob,omitempty"`
	// From is the id of the schedule that sent it.
	From string `json:"from,omitempty"`
	// Context says whom it is for, if its sender has said.
	Context api.Context `json:"context,omitempty"`
	// FilesBlob names the list of files that come with it.
	FilesBlob string `json:"files_blob,omitempty"`
	// Late is as in [store.InboxMessage].
	Late bool `json:"late,omitempty"`
}

// anonymousPrefix starts the id of a message whose sender gave it none.
const anonymousPrefix = "anonymous_"

// NewID returns an id for a message that came with none.
func NewID() string { return anonymousPrefix + rand.Text() }

// Anonymous reports whether a message's id is from [NewID]. Only such a message is taken back when it is
// refused, as its sender can only send it again as another. Any other would then be dropped as a repeat.
func (m Message) Anonymous() bool { return strings.HasPrefix(m.Key, keyOr(anonymousPrefix, "")) }

// Origin is the run that a message with no id of its own is named by. It is the original run, which a
// reset keeps: the signals that the reset applies again are then not delivered twice.
type Origin string

// Key returns the key of a message that the run itself makes, such as a reminder.
func (o Origin) Key(name string) string { return string(o) + "/" + name }

// Prompt returns the prompt in the run's input, if there is one.
func (o Origin) Prompt(in api.TurnInput) (_ Message, ok bool) {
	return prompt(keyOr(in.PromptID, o.Key("prompt")), in)
}

// Wake returns the message of the run's nth wake, counted from 1. A wake that brings only settings has none.
func (o Origin) Wake(n int, wake api.Wake) (_ Message, ok bool) {
	key := keyOr(wake.ID, o.Key(fmt.Sprint("wake/", n)))
	switch {
	case wake.Turn != nil:
		return prompt(keyOr(wake.Turn.PromptID, key), *wake.Turn)
	case wake.FollowUp != "":
		return Message{Key: key, Source: store.SourceFollowUp}, true
	case wake.Schedule != "":
		return Message{Key: key, Source: store.SourceSchedule, Text: wake.Text, Blob: wake.TextBlob, From: wake.Schedule, Context: wake.Context}, true
	default:
		return Message{Key: key, Source: store.SourceSignal, Text: wake.Text, Blob: wake.TextBlob, Context: wake.Context}, true
	}
}

// Of returns the message of a wake that is about to be sent. A wake with no id has none, as only its run can name it.
func Of(wake api.Wake) (_ Message, ok bool) {
	sent, err := json.Marshal(wake) // Its text must be as the workflow will read it.
	wake = ParseWake(sent)
	message, ok := Origin("").Wake(0, wake)
	message.At = time.Now().UTC()
	return message, ok && err == nil && wake.ID != ""
}

func prompt(key string, in api.TurnInput) (_ Message, ok bool) {
	message := Message{Key: key, Source: store.SourcePrompt, Text: in.Prompt, Blob: in.PromptBlob, FilesBlob: in.FilesBlob, Context: in.Context}
	return message, in.Prompt != "" || in.PromptBlob != "" || in.FilesBlob != ""
}

// keyOr returns the key of a message with this id, or else the other key if the id is empty.
func keyOr(id, otherwise string) string {
	if id == "" {
		return otherwise
	}
	return "id/" + id
}

// JSON reads a signal's payloads, of any encoding, as one value. Text that is not JSON becomes a string,
// and so do bytes, in base64. Several payloads become an array.
func JSON[Payload interface{ GetData() []byte }](payloads ...Payload) []byte {
	items := make([][]byte, len(payloads))
	for i, payload := range payloads {
		items[i] = asJSON(payload.GetData())
	}
	switch len(items) {
	case 0:
		return asJSON(nil)
	case 1:
		return items[0]
	default:
		return slices.Concat([]byte("["), bytes.Join(items, []byte(", ")), []byte("]"))
	}
}

func asJSON(data []byte) []byte {
	switch {
	case len(data) == 0:
		return []byte("null")
	case json.Valid(data):
		return data
	case utf8.Valid(data):
		data, _ = json.Marshal(string(data)) // Any string can be marshalled.
		return data
	default:
		return []byte(`"base64:` + base64.StdEncoding.EncodeToString(data) + `"`)
	}
}
