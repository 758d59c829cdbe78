package store

import (
	"encoding/json"
	"fmt"
	"time"
)

// Event is one entry of a transcript. In JSON it is flat: its body's keys stand beside "id",
// "seq", "at" and "type".
type Event struct {
	// ID is unique among the events of all sessions, but for a fork's copies.
	ID string
	// Seq is the event's place in its transcript, from 1. The store sets it.
	Seq  int64
	At   time.Time
	Body Body
}

// Body is a [UserMessage], [ModelResponse], [RequestUsage], [ToolResult], [Speech], [HostCall],
// [Briefing], [Notice] or [Compaction].
type Body interface {
	// Type is the event's "type" in JSON.
	Type() string
}

type envelope struct {
	ID   string    `json:"id"`
	Seq  int64     `json:"seq"`
	At   time.Time `json:"at"`
	Type string    `json:"type"`
}

var decoders = map[string]func([]byte) (Body, error){
	UserMessage{}.Type():   decode[UserMessage],
	ModelResponse{}.Type(): decode[ModelResponse],
	RequestUsage{}.Type():  decode[RequestUsage],
	ToolResult{}.Type():    decode[ToolResult],
	Speech{}.Type():        decode[Speech],
	HostCall{}.Type():      decode[HostCall],
	Briefing{}.Type():      decode[Briefing],
	Notice{}.Type():        decode[Notice],
	Compaction{}.Type():    decode[Compaction],
}

func decode[B Body](data []byte) (Body, error) {
	var body B
	err := json.Unmarshal(data, &body)
	return body, err
}

// MarshalJSON writes the flat form, with the time in UTC.
func (e Event) MarshalJSON() ([]byte, error) {
	head, err := json.Marshal(envelope{e.ID, e.Seq, e.At.UTC(), e.Body.Type()})
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(e.Body)
	if err != nil {
		return nil, err
	}
	head[len(head)-1] = ',' // Both are objects, and no body is empty.
	return append(head, body[1:]...), nil
}

// UnmarshalJSON reads the flat form.
func (e *Event) UnmarshalJSON(data []byte) error {
	var head envelope
	if err := json.Unmarshal(data, &head); err != nil {
		return err
	}
	decoder, ok := decoders[head.Type]
	if !ok {
		return fmt.Errorf("event %s has the unknown type %q: upgrade dormouse", head.ID, head.Type)
	}
	body, err := decoder(data)
	if err != nil {
		return fmt.Errorf("event %s: %w", head.ID, err)
	}
	*e = Event{ID: head.ID, Seq: head.Seq, At: head.At, Body: body}
	return nil
}
