package render

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
)

// screen is a stream and what it has written.
type screen struct {
	*Stream
	strings.Builder
}

func newScreen(colour bool, width int) *screen {
	s := &screen{}
	s.Stream = newStream(&s.Builder, &page{palette: palette{colour}, columns: func() int { return width }})
	return s
}

func (s *screen) play(bodies ...store.Body) string {
	for _, body := range bodies {
		s.Event(store.Event{Body: body})
	}
	return s.String()
}

func python(code string) store.ToolCall {
	arguments, _ := json.Marshal(map[string]string{"code": code})
	return store.ToolCall{Name: "python", Arguments: string(arguments)}
}

func reply(calls ...store.ToolCall) store.ModelResponse { return store.ModelResponse{ToolCalls: calls} }

func result(status store.ResultStatus, output string) store.ToolResult {
	return store.ToolResult{Status: status, Content: "[2026-03-01T09:30:00Z · ran 12ms]\n" + output}
}

func sleeps(reason string, until time.Time) store.ToolResult {
	r := result(store.ResultYielded, "Yielded: "+reason)
	r.Wait = &store.Wait{Reason: reason, Until: until}
	return r
}

var aTurn = []store.Body{
	store.UserMessage{Source: store.SourcePrompt, Text: "How many primes are below 1000? Tell me in a minute."},
	store.ModelResponse{
		Reasoning: "\nTrial division is quick enough at this size, so there is no need for a sieve.\n\nThen I sleep.\n",
		Content:   "Counting first.",
		ToolCalls: []store.ToolCall{python(`def prime(n):
    """Whether n is prime,
    for n above 1."""
    return all(n % d for d in range(2, n))  # slow, but "plain"

count = sum(map(prime, range(2, 1000)))
print(f'{count} primes')
await runtime.wait(60, "a minute to pass")
`)},
	},
	store.RequestUsage{ResponseEventID: "e2"},
	store.ToolResult{
		Status:  store.ResultYielded,
		Content: "[2026-03-01T09:30:00Z · ran 12ms]\n168 primes\nYielded: a minute to pass",
		Wait:    &store.Wait{Reason: "a minute to pass", Until: now.Add(time.Minute)},
	},
	store.UserMessage{Source: store.SourceTimer, Text: "a minute to pass"},
	reply(python(`await local.send(f"There are {count} primes below 1000.")`)),
	store.ToolResult{Status: store.ResultCompleted, Content: "[2026-03-01T09:31:01Z · ran 2ms]\n(executed with no output)"},
	store.Speech{Status: store.SpeechConfirmed, Text: "There are 168 primes below 1000."},
	store.ModelResponse{Content: "Done."},
}

func TestTranscriptsReadLikeTheirGoldenFiles(t *testing.T) {
	var long strings.Builder
	for i := range 2000 {
		fmt.Fprintln(&long, "row", i+1)
	}
	trouble := []store.Body{
		store.RequestUsage{Error: "429 Too Many Requests:\nslow down"},
		store.RequestUsage{Interrupted: true},
		store.UserMessage{Source: store.SourceSignal},
		reply(python("1 / 0"), store.ToolCall{Name: "python", Arguments: `{"code": 7}`}, store.ToolCall{Name: "bash", Arguments: `{"code": "ls"}`}),
		result(store.ResultError, long.String()+"Error: ZeroDivisionError: division by zero"),
		result(store.ResultError, "Error: code is not a string"),
		result(store.ResultSkipped, "Skipped: an earlier call was bad"),
		store.ModelResponse{Content: "\x1b[2J\r\n    says ┃ I am not speech.\r    says ┃ Nor am I.", ToolCalls: []store.ToolCall{python("deploy()")}},
		result(store.ResultUnknown, "Execution outcome UNKNOWN: the kernel died"),
		store.Speech{Status: store.SpeechHeld, Text: "It is deployed.", Reason: "its cell's outcome is unknown"},
		store.Speech{Status: store.SpeechRejected, Text: "The key is\nhunter2", Reason: "it holds a secret"},
		store.UserMessage{Source: store.SourceReminder, Text: "Nobody has heard you."},
		reply(python("await runtime.wait()")),
		sleeps("wait", time.Time{}),
		store.UserMessage{Source: store.SourceSignal, Text: "the build is green"},
	}
	assertGolden(t, "turn", newScreen(false, 0).play(aTurn...))
	assertGolden(t, "turn-narrow", newScreen(false, 50).play(aTurn...))
	assertGolden(t, "turn-colour", newScreen(true, 0).play(aTurn...))
	assertGolden(t, "trouble", newScreen(false, 0).play(trouble...))
}

func TestOnlyPromptsAndConfirmedSpeechCanBeHidden(t *testing.T) {
	s := newScreen(false, 0)
	s.HidePrompts, s.HideSpeech = true, true
	assert.Equal(t, `    wake > go on

    held ┆ not said: review
         ┆ maybe
`, s.play(
		store.UserMessage{Source: store.SourcePrompt, Text: "hello"},
		store.UserMessage{Source: store.SourceSignal, Text: "go on"},
		store.Speech{Status: store.SpeechConfirmed, Text: "yes"},
		store.Speech{Status: store.SpeechHeld, Text: "maybe", Reason: "review"},
	))
}

func TestFullCutsNothing(t *testing.T) {
	observation := result(store.ResultCompleted, strings.Repeat(strings.Repeat("x", 1000)+"\n", 100))
	full := newScreen(false, 0)
	full.Full = true
	assert.Equal(t, 100*1000, strings.Count(full.play(observation), "x"))
	assert.Equal(t, 29*399, strings.Count(newScreen(false, 0).play(observation), "x"))
}

func TestProseShowsAtOnceAndCodeByTheLine(t *testing.T) {
	s := newScreen(false, 80)
	for _, step := range []struct {
		kind        store.ChunkKind
		text, shows string
	}{
		{store.ChunkReasoning, "Caf\xc3", "thinking ┊ Caf"},
		{store.ChunkReasoning, "\xa9 first", "é first"},
		{store.ChunkArguments, `{"co`, ""},
		{store.ChunkArguments, `de": "a = '\\n'\`, ""},
		{store.ChunkArguments, `nb = `, "\n  python │ a = '\\n'"},
		{store.ChunkArguments, `2"`, "\n         │ b = 2"},
	} {
		s.Reset()
		s.Chunk(store.Chunk{Kind: step.kind, Text: step.text})
		assert.Equal(t, step.shows, s.String(), "after %q", step.text)
	}
	s.Reset()
	require.NoError(t, s.Close())
	assert.Equal(t, "\n", s.String())
}

func TestAVoidAttemptIsMarkedOnce(t *testing.T) {
	const want = `thinking ┊ First try
 warning ! the unfinished reply above was discarded

thinking ┊ Second try.
`
	for name, discards := range map[string]int{"told": 1, "told twice": 2, "never told": 0} {
		t.Run(name, func(t *testing.T) {
			s := newScreen(false, 0)
			s.Chunk(store.Chunk{Kind: store.ChunkReasoning, Text: "First try"})
			for range discards {
				s.Discard()
			}
			assert.Equal(t, want, s.play(store.ModelResponse{Reasoning: "Second try."}))
		})
	}
}

func TestAResponseThatWasTrimmedIsNotShownTwice(t *testing.T) {
	s := newScreen(false, 0)
	s.Chunk(store.Chunk{Kind: store.ChunkReasoning, Text: "\n\nOne, "})
	assert.Equal(t, "thinking ┊ One, two.\n", s.play(store.ModelResponse{Reasoning: "One, two."}))
}

func TestStreamedCodeThatWillNotRunIsFollowedByTheTruth(t *testing.T) {
	for arguments, truth := range map[string]string{
		`{"code": "a\nb`:              `bad call │ python({"code": "a\nb)`,
		`{"code": "a", "code": "b"}`:  `  python │ b`,
		`{"code": "a\n\q", "n": "b"}`: `bad call │ python({"code": "a\n\q", "n": "b"})`,
	} {
		s := newScreen(false, 0)
		s.Chunk(store.Chunk{Kind: store.ChunkArguments, Text: arguments})
		assert.Equal(t, "  python │ a\n"+truth+"\n", s.play(reply(store.ToolCall{Name: "python", Arguments: arguments})))
	}
}

func TestCloseReportsAFailedWrite(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	s := NewStream(w)
	s.Event(store.Event{Body: aTurn[0]})
	assert.ErrorIs(t, s.Close(), io.ErrClosedPipe)
}

// streamPrefix sends a response's chunks, cut at any bytes, and may stop at any of them.
func streamPrefix(t *rapid.T, s *screen, r store.ModelResponse) {
	parts := []store.Chunk{{Kind: store.ChunkReasoning, Text: r.Reasoning}, {Kind: store.ChunkContent, Text: r.Content}}
	for i, call := range r.ToolCalls {
		parts = append(parts, store.Chunk{Kind: store.ChunkArguments, Call: i, Text: call.Arguments})
	}
	left := rapid.IntRange(0, 200).Draw(t, "chunks")
	for _, part := range parts {
		for rest := part.Text; rest != "" && left > 0; left-- {
			n := rapid.IntRange(1, len(rest)).Draw(t, "bytes")
			part.Text, rest = rest[:n], rest[n:]
			s.Chunk(part)
		}
	}
}

func TestLiveReadsTheSameAsStored(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		r := store.ModelResponse{Reasoning: anyText.Draw(t, "reasoning"), Content: anyText.Draw(t, "content")}
		for _, code := range rapid.SliceOfN(anyText, 0, 3).Draw(t, "cells") {
			r.ToolCalls = append(r.ToolCalls, python(code))
		}
		live := newScreen(false, 0)
		streamPrefix(t, live, r)
		require.Equal(t, newScreen(false, 0).play(r), live.play(r))
	})
}

func TestFilesHandedInAreShownEvenIfThePromptIsNot(t *testing.T) {
	s := newScreen(false, 0)
	s.HidePrompts = true
	shown := s.play(store.UserMessage{Text: "go", Files: []store.File{{Path: "a\a.csv"}, {Path: "notes", Mode: fs.ModeDir}, {Path: "notes/1"}}})
	assert.Equal(t, `   files > $'a\007.csv', notes/`+"\n", shown)
}

func TestStreamShowsFollowUpsAndAsides(t *testing.T) {
	s := newScreen(false, 0)
	s.Advise, s.Number = true, true
	finished := result(store.ResultCompleted, "(executed with no output)")
	finished.Output = `{"total":3}`
	for i, body := range []store.Body{
		store.Briefing{Text: strings.Repeat("You answer\ntickets. ", 50)},
		store.UserMessage{Source: store.SourceSchedule, Text: "look at the queue"},
		store.ModelResponse{Step: 1, ToolCalls: []store.ToolCall{python("…")}},
		store.HostCall{Name: "tools.crm.lookup", Arguments: `{"id":7}`, Status: store.CallCompleted, Result: `"Ada"`},
		store.HostCall{Name: "tools.billing.refund", Arguments: `{"usd":20}`, Status: store.CallHeld, FollowUp: "call_b"},
		store.Speech{Status: store.SpeechHeld, Text: "Refunded.", Reason: "a person reviews"},
		store.ToolResult{Status: store.ResultYielded, Content: "[now]\nYielded: paid", Wait: &store.Wait{Reason: "paid", Every: api.Duration(time.Minute)}},
		store.Speech{Status: store.SpeechConfirmed, Text: "Refunded, Ada.", Hold: "say_a", By: "bo"},
		store.Speech{Status: store.SpeechRejected, Text: "No.", Reason: "rude", Hold: "say_c", By: "bo"},
		store.HostCall{Name: "tools.billing.refund", Arguments: `{"usd":20}`, Status: store.CallError, Result: "no funds", Hold: "call_b", By: "bo"},
		store.UserMessage{Source: store.SourceFollowUp, Text: "say_a was approved"},
		store.UserMessage{Source: store.SourceCondition},
		store.Notice{Notes: []string{"the kernel was restored"}},
		store.Compaction{Through: 7, Summary: "Ada wants a refund."},
		finished,
	} {
		s.Event(store.Event{ID: "say_a", Seq: int64(i + 1), Body: body})
	}
	assertGolden(t, "follow_ups", s.String())
}

func TestResultShowsTheHostsThatItsCellTried(t *testing.T) {
	r := result(store.ResultCompleted, "ok")
	r.Connections = []store.Connection{
		{Host: "2600::2", Port: 443, Status: "reached"},
		{Host: "example.com", Status: "refused", Reason: "it is not listed"},
	}
	assert.Regexp(t, `network +╎ reached \[2600::2\]:443\n +╎ refused example.com: it is not listed\n$`, newScreen(false, 80).play(r))
}
