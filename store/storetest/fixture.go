package storetest

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/store"
)

// fixture is a store, with short forms of the calls that a test expects to succeed.
type fixture struct {
	store.Store
	twin store.Store // of the same database, or nil
	t    require.TestingT
	ctx  context.Context
}

// claim returns the fence of the session's new owner.
func (s fixture) claim(session, run string) store.Fence {
	claimed, err := s.Claim(s.ctx, session, run, store.Profile{})
	require.NoError(s.t, err)
	return store.Fence{Session: session, Run: run, Head: claimed.Head}
}

// commit applies c at the fence, and moves the fence past it.
func (s fixture) commit(fence *store.Fence, c store.Commit) []store.Event {
	c.Fence = *fence
	events, err := s.Append(s.ctx, c)
	require.NoError(s.t, err)
	fence.Head += int64(len(c.Events))
	return events
}

func (s fixture) session(name string) store.Session {
	session, err := s.Session(s.ctx, name)
	require.NoError(s.t, err)
	return session
}

func (s fixture) transcript(session string) []store.Event {
	events, err := s.Events(s.ctx, session, 0, 1<<30)
	require.NoError(s.t, err)
	return events
}

func (s fixture) committed(session, op string) []store.Event {
	events, err := s.Committed(s.ctx, session, op)
	require.NoError(s.t, err)
	return events
}

func (s fixture) startDraft(fence store.Fence, id string, chunks ...store.Chunk) {
	require.NoError(s.t, s.StartDraft(s.ctx, fence, store.Draft{ID: id}))
	require.NoError(s.t, s.ExtendDraft(s.ctx, fence.Session, id, chunks))
}

func (s fixture) chunks(session, draftID string, skip int) []store.Chunk {
	chunks, err := s.Chunks(s.ctx, session, draftID, skip)
	require.NoError(s.t, err)
	return chunks
}

// deliver sends a message for each key.
func (s fixture) deliver(session string, keys ...string) int64 {
	var messages []store.InboxMessage
	for _, key := range keys {
		messages = append(messages, message(key))
	}
	newest, err := s.Deliver(s.ctx, session, messages)
	require.NoError(s.t, err)
	return newest
}

func (s fixture) inbox(session string) []store.InboxMessage {
	messages, err := s.Inbox(s.ctx, session)
	require.NoError(s.t, err)
	return messages
}

// unread returns the keys of the unread messages.
func (s fixture) unread(session string) (keys []string) {
	for _, message := range s.inbox(session) {
		keys = append(keys, message.Key)
	}
	return keys
}

func (s fixture) begin(fence store.Fence, execution store.Execution) store.Execution {
	standing, err := s.BeginExecution(s.ctx, fence, execution)
	require.NoError(s.t, err)
	return standing
}

func (s fixture) execution(session, id string) store.Execution {
	execution, err := s.Execution(s.ctx, session, id)
	require.NoError(s.t, err)
	return execution
}

func (s fixture) record(session, executionID string, c store.Call) store.Call {
	standing, err := s.RecordCall(s.ctx, session, executionID, c)
	require.NoError(s.t, err)
	return standing
}

func (s fixture) put(session string, data []byte) string {
	hash, err := s.PutBlob(s.ctx, session, data)
	require.NoError(s.t, err)
	return hash
}

func (s fixture) blob(session, hash string) []byte {
	data, err := s.Blob(s.ctx, session, hash)
	require.NoError(s.t, err)
	return data
}

// instant has whole milliseconds, which is all that a back end must keep.
var instant = time.Date(2026, 3, 1, 9, 30, 0, 123e6, time.UTC)

// events wraps each body in an event with an id of its own.
func events(bodies ...store.Body) (all []store.Event) {
	for _, body := range bodies {
		all = append(all, store.Event{ID: rand.Text(), At: instant, Body: body})
	}
	return all
}

func messages(texts ...string) (all []store.Event) {
	for _, text := range texts {
		all = append(all, events(store.UserMessage{Text: text, Source: store.SourcePrompt})...)
	}
	return all
}

// usageOf returns the event that closes a draft.
func usageOf(draftID string) store.Event {
	return store.Event{ID: draftID, At: instant, Body: store.RequestUsage{}}
}

// numbered returns the events as they stand in a transcript whose head was head.
func numbered(head int64, events []store.Event) (all []store.Event) {
	for i, event := range events {
		event.Seq = head + int64(i) + 1
		all = append(all, event)
	}
	return all
}

func message(key string) store.InboxMessage {
	return store.InboxMessage{Key: key, At: instant, UserMessage: store.UserMessage{Text: "text of " + key, Source: store.SourceSignal}}
}

func chunk(text string) store.Chunk { return store.Chunk{Kind: store.ChunkContent, Text: text} }

func call(seq int, reply string) store.Call {
	return store.Call{Seq: seq, Method: "send", Args: []byte(`{"text":"hello"}`), Reply: plainjson.AppendString(nil, reply)}
}
