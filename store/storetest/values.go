package storetest

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// oddTexts break a store that treats text as a C string, a pattern, a query or a number, or that
// folds or normalises it.
var oddTexts = []string{
	"a", "A", "a ", "a\x00", "a\x00b", "a%", "a_", "$a.b", `'"; --\`, "007", "7", "\u00e9", "e\u0301",
	"眠り鼠 🐭", "<&>\r\n\u2028\u202e\ufeff\uffff\U0010ffff",
}

var valueTests = []test{
	{"EveryFieldOfEveryEventComesBack", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		sent := events(
			store.UserMessage{Text: "hello", Source: store.SourceSchedule, From: "daily"},
			store.ModelResponse{
				Step: 1, Content: "c", Reasoning: "r", FinishReason: "tool_calls", Extra: []byte(`{"z":1,"a":9007199254740993}`),
				ToolCalls: []store.ToolCall{{ID: "call", Name: "python", Arguments: "{not JSON", Extra: []byte(`[1.0]`)}},
			},
			store.RequestUsage{
				Purpose: "p", Step: 1, RequestSHA256: "abc", MessageCount: 2, ResponseEventID: "e", Route: store.Route{URL: "u", Model: "m"},
				UsageReported: true, Usage: &api.Tokens{}, Error: "cut", Interrupted: true, EstimatedTokens: 3, USD: 0.1, Inherited: true,
			},
			store.ToolResult{
				CallID: "call", ResponseEventID: "e", ExecutionID: "x", Content: "out", Status: store.ResultYielded,
				Wait: &store.Wait{Reason: "why", Until: instant, Every: api.Duration(time.Minute)}, Output: `{"z":1.0}`,
				Connections: []store.Connection{{Host: "example.com", Port: 443, Status: "refused", Reason: "why"}},
			},
			store.Speech{Text: "hi", Status: store.SpeechHeld, Reason: "review", ExecutionID: "x", Hold: "h", By: "me"},
			store.HostCall{
				Name: "tools.crm.lookup", Arguments: oddJSON, Status: store.CallHeld, Result: oddText, ExecutionID: "x", FollowUp: "e", Hold: "h", By: "me",
			},
			store.Briefing{Text: oddText, Tools: "t"},
			store.Packages{Requested: []string{"a>=1"}, Versions: []string{"a==1", "b==2"}, Python: "3.12", Changed: []string{oddText}},
			store.Notice{Notes: []string{oddText, ""}, Connections: []store.Connection{{Host: "example.com", Status: "failed"}}},
			store.Jobs{Running: []store.Job{}, Ended: []store.Job{{PID: 7, Command: oddText, ExitStatus: new(0), Output: oddText}}},
			store.Compaction{Through: 3, Summary: oddText, Task: []string{"first", "last"}, Window: 8192, Model: "m", Carried: []byte(`{"z":1.0,"a":[]}`)},
		)
		s.commit(&fence, store.Commit{Events: sent})
		assert.Equal(t, numbered(0, sent), s.transcript("alice"))
	}},

	{"OddTextComesBackAndNamesADistinctThing", func(t *testing.T, s fixture) {
		for _, text := range oddTexts {
			profile, state, sent := store.Profile{Model: text, System: text}, api.State{Reason: text}, messages(text)
			_, err := s.Claim(s.ctx, text, text, profile)
			require.NoError(t, err)
			fence := store.Fence{Session: text, Run: text}
			s.commit(&fence, store.Commit{Op: text, Events: sent, State: &state})
			s.startDraft(fence, text, chunk(text))
			execution := store.Execution{ID: text, Kernel: text, Notes: []string{text}}
			s.begin(fence, execution)
			s.deliver("inbox", text)

			session := s.session(text)
			assert.Equal(t, []any{text, text, text, profile, state}, []any{session.Name, session.Owner, session.Kernel, session.Profile, session.State})
			assert.Equal(t, numbered(0, sent), s.committed(text, text))
			assert.Equal(t, []store.Chunk{chunk(text)}, s.chunks(text, text, 0))
			assert.Equal(t, execution, s.execution(text, text))
		}
		assert.Equal(t, oddTexts, s.unread("inbox"))
	}},

	{"TimesComeBackInUTC", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		for i, want := range []time.Time{instant, instant.AddDate(1000, 0, 0), {}} {
			given := want.In(time.FixedZone("Kathmandu", 20700))
			sent := events(store.ToolResult{Wait: &store.Wait{Until: given}})
			sent[0].At = given
			returned := s.commit(&fence, store.Commit{Events: sent, State: &api.State{WakeAt: given}})
			_, err := s.Deliver(s.ctx, "alice", []store.InboxMessage{{Key: strconv.Itoa(i), At: given}})
			require.NoError(t, err)

			stored := s.transcript("alice")[i]
			assert.Equal(t, stored, returned[0])
			assert.Equal(t, want, stored.At)
			assert.Equal(t, store.ToolResult{Wait: &store.Wait{Until: want}}, stored.Body)
			assert.Equal(t, want, s.session("alice").WakeAt)
			assert.Equal(t, want, s.inbox("alice")[i].At)
		}
	}},

	{"TwentyMegabytesComeBackWhole", func(t *testing.T, s fixture) {
		large := strings.Repeat("0123456789abcdé\n", 20<<20/17)
		// Hashes are compared, so that a failure does not print it all.
		want := store.BlobHash([]byte(large))
		assertWhole := func(what, got string) { assert.Equal(t, want, store.BlobHash([]byte(got)), what) }

		fence := s.claim("alice", "run")
		s.commit(&fence, store.Commit{Events: messages(large)})
		assertWhole("event", s.transcript("alice")[0].Body.(store.UserMessage).Text)

		assertWhole("blob", string(s.blob("alice", s.put("alice", []byte(large)))))

		_, err := s.Deliver(s.ctx, "alice", []store.InboxMessage{{Key: "k", UserMessage: store.UserMessage{Text: large}}})
		require.NoError(t, err)
		assertWhole("letter", s.inbox("alice")[0].Text)
	}},
}
