package storetest

import (
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// fill keeps one of everything under a session's name, and returns its owner's fence.
func fill(s fixture, session string) store.Fence {
	_, err := s.Claim(s.ctx, session, "run", store.Profile{Model: "openai/gpt", System: "Be brief.", Context: `{"customer":"ana"}`})
	require.NoError(s.t, err)
	fence := store.Fence{Session: session, Run: "run"}
	s.commit(&fence, store.Commit{
		Op:          "op",
		Events:      events(store.RequestUsage{Usage: &api.Tokens{InputTokens: 1}}),
		State:       &api.State{Status: api.StatusYielded, Step: 1, Reason: "a test", WakeAt: instant},
		ReadThrough: s.deliver(session, "read"),
		FollowUps:   holds("errand of " + session),
	})
	s.setSettings(session, store.Settings{Turn: "turn"})
	s.charge(session, "child", fullUsage)
	s.deliver(session, "unread")
	s.startDraft(fence, "draft", chunk("so far"))
	s.begin(fence, store.Execution{ID: "x", Kernel: "kernel"})
	s.record(session, "x", call(1, "ok"))
	s.put(session, []byte("data"))
	return fence
}

// contents is all that can be read of what [fill] keeps.
type contents struct {
	Session    store.Session
	Transcript []store.Event
	Committed  []store.Event
	Chunks     []store.Chunk
	Inbox      []store.InboxMessage
	Execution  store.Execution
	Blob       []byte
	FollowUps  []store.FollowUp
	Charged    map[string]api.Usage
}

func survey(s fixture, session string) contents {
	c := contents{
		Transcript: orNil(s.transcript(session)),
		Committed:  orNil(s.committed(session, "op")),
		Chunks:     orNil(s.chunks(session, "draft", 0)),
		Inbox:      orNil(s.inbox(session)),
		FollowUps:  s.followUps(store.FollowUpFilter{Session: session}),
		Charged:    s.charged(session),
	}
	var errs [3]error
	c.Session, errs[0] = s.Session(s.ctx, session)
	c.Execution, errs[1] = s.Execution(s.ctx, session, "x")
	c.Blob, errs[2] = s.Blob(s.ctx, session, store.BlobHash([]byte("data")))
	for _, err := range errs {
		if err != nil {
			require.ErrorIs(s.t, err, store.ErrNotFound)
		}
	}
	return c
}

// orNil lets a back end give "none" as nil or as an empty slice.
func orNil[T any](all []T) []T {
	if len(all) == 0 {
		return nil
	}
	return all
}
