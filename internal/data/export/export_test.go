package export_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

type fixture struct {
	store.Store
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	t.Parallel()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return fixture{s, t}
}

func (f fixture) session(name string, status api.Status, bodies ...store.Body) {
	_, err := f.Claim(f.t.Context(), name, "run", store.Profile{})
	require.NoError(f.t, err)
	commit := store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: status}}
	for i, body := range bodies {
		commit.Events = append(commit.Events, store.Event{ID: fmt.Sprint(i), At: time.Unix(0, 0), Body: body})
	}
	_, err = f.Append(f.t.Context(), commit)
	require.NoError(f.t, err)
}

// run stores a run of one step that gave an answer, as change leaves it.
func (f fixture) run(id string, change func(*store.Trajectory)) {
	_, err := f.UpdateTrajectory(f.t.Context(), id, func(run *store.Trajectory) error {
		run.Status, run.Generations = api.StatusCompleted, 2
		run.Input = store.Question{Query: "2+2?", SystemPrompt: "Use tools.", Model: "local/m"}
		run.Result = api.ReActResult{
			Completed: true, FinalAnswer: "4", LastGeneration: "<think>Final Answer: 5</think>\nThought: done\nFinal Answer: 4",
			Steps: []api.ReActStep{{
				Generation:   "<think>hm</think>\nThought: add\nAction: calculator(2+2)\nObservation: 5",
				ActionPrefix: "Thought: add\nAction: calculator(2+2)", ToolName: "calculator", Observation: "4",
			}},
		}
		change(run)
		return nil
	})
	require.NoError(f.t, err)
}

func asIs(*store.Trajectory) {}

// export exports the names, or with none everything.
func (f fixture) export(options export.Options, names ...string) (lines []string, tally export.Tally, err error) {
	e := export.Exporter{Options: options, Sessions: starter.New(nil, f, starter.Options{}), Runs: f, Emit: func(record any) error {
		line, err := json.Marshal(record)
		lines = append(lines, string(line))
		return err
	}}
	if len(names) == 0 {
		tally, err = e.All(f.t.Context())
	} else {
		tally, err = e.Named(f.t.Context(), names)
	}
	return lines, tally, err
}

// read returns each record as its id, if it has one, and its entries, apart from the system prompt.
func (f fixture) read(options export.Options, names ...string) (records [][]string) {
	lines, _, err := f.export(options, names...)
	require.NoError(f.t, err)
	for _, line := range lines {
		var record struct {
			ID            string
			Conversations []struct{ From, Value string }
			Messages      []struct {
				Role, Content string
				Reasoning     string                                          `json:"reasoning_content"`
				Calls         []struct{ Function struct{ Arguments string } } `json:"tool_calls"`
			}
		}
		require.NoError(f.t, json.Unmarshal([]byte(line), &record))
		var entries []string
		if record.ID != "" {
			entries = append(entries, record.ID)
		}
		for _, e := range record.Conversations {
			entries = append(entries, e.From+": "+e.Value)
		}
		for _, m := range record.Messages[min(1, len(record.Messages)):] {
			entry := m.Role + ": " + m.Content
			if len(m.Calls) > 0 {
				entry += m.Calls[0].Function.Arguments
			}
			if m.Reasoning != "" {
				entry += " (" + m.Reasoning + ")"
			}
			entries = append(entries, entry)
		}
		records = append(records, entries)
	}
	return records
}

// readBack gives the replay format to the reader of trajectories.
func (f fixture) readBack(options export.Options) []dataset.Record {
	options.Format = export.Replay
	lines, _, err := f.export(options)
	require.NoError(f.t, err)
	path := filepath.Join(f.t.TempDir(), "replay.jsonl")
	require.NoError(f.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	file, err := dataset.Read(path, 0, "")
	require.NoError(f.t, err)
	require.NoError(f.t, file.Check())
	return file.Records
}

var (
	chat   = export.Options{Format: export.Chat}
	replay = export.Options{Format: export.Replay}
	done   = store.ModelResponse{Content: "Done."}
)

func prompt(text string) store.Body { return store.UserMessage{Text: text, Source: store.SourcePrompt} }
func said(text string) store.Body   { return store.Speech{Text: text, Status: store.SpeechConfirmed} }

// cells is a response whose calls have their places as ids.
func cells(prose string, codes ...string) store.ModelResponse {
	response := store.ModelResponse{Content: prose}
	for i, code := range codes {
		arguments, _ := json.Marshal(map[string]string{"code": code})
		response.ToolCalls = append(response.ToolCalls, store.ToolCall{ID: fmt.Sprint(i), Name: "python", Arguments: string(arguments)})
	}
	return response
}

func result(call int, text string) store.Body {
	return store.ToolResult{CallID: fmt.Sprint(call), Content: text}
}

func TestAllTakesWhatWasAnsweredAndCountsTheRest(t *testing.T) {
	f := newFixture(t)
	f.session("done", api.StatusCompleted, prompt("hi"), done)
	f.session("asleep", api.StatusYielded, prompt("hi"), done)
	f.session("spent", api.StatusExhausted, prompt("hi"), done)
	f.session("refused", api.StatusFailed, prompt("hi"))
	f.session("graded", api.StatusCompleted, prompt("hi"), done, store.RequestUsage{Purpose: "eval"})
	for i := range 101 { // more than a page
		f.run(fmt.Sprint("run", i), asIs)
	}
	f.run("busy", func(r *store.Trajectory) { r.Status = api.StatusRunning })
	f.run("lost", func(r *store.Trajectory) { r.Result.Completed = false })
	f.run("scored", func(r *store.Trajectory) { r.Input.Purpose = "eval" })

	type leftOut = map[export.Reason]int
	for options, want := range map[export.Options]export.Tally{
		{}:                 {Records: 102, Sessions: 1, Runs: 101, LeftOut: leftOut{export.Open: 2, export.Incomplete: 3, export.Evaluation: 2}},
		{Evals: true}:      {Records: 104, Sessions: 2, Runs: 102, LeftOut: leftOut{export.Open: 2, export.Incomplete: 3}},
		{Incomplete: true}: {Records: 104, Sessions: 2, Runs: 102, LeftOut: leftOut{export.Open: 2, export.Empty: 1, export.Evaluation: 2}},
	} {
		lines, tally, err := f.export(options)
		require.NoError(t, err)
		assert.Equal(t, want, tally)
		assert.Len(t, lines, want.Records)
	}

	assert.Len(t, f.read(chat, "spent", "graded", "lost", "scored"), 4, "what is named needs no flag")
	for name, reason := range map[string]export.Reason{"asleep": export.Open, "busy": export.Open, "refused": export.Empty, "nobody": ""} {
		lines, _, err := f.export(chat, "done", name)
		assert.Equal(t, &export.RefusalError{Name: name, Reason: reason}, err)
		assert.Empty(t, lines)
	}
}

func TestACompactedSessionIsExportedWholeUnderItsLatestBriefing(t *testing.T) {
	f := newFixture(t)
	f.session("s", api.StatusCompleted, store.Briefing{Text: "old briefing"}, prompt("go"), cells("", "early()"), result(0, "1"),
		store.Compaction{Through: 4, Summary: "a summary"}, store.Briefing{Text: "new briefing"}, cells("", "late()"), said("hi"), result(0, "2"), done)
	for _, options := range []export.Options{chat, replay} {
		lines, _, err := f.export(options)
		require.NoError(t, err)
		require.Len(t, lines, 1)
		assert.Regexp(t, `new briefing.*early\(\).*late\(\)`, lines[0])
		assert.NotRegexp(t, "old briefing|a summary", lines[0])
	}
}

func TestAWriteThatFailsEndsTheExport(t *testing.T) {
	f := newFixture(t)
	f.run("a", asIs)
	full := errors.New("the disk is full")
	e := export.Exporter{Sessions: starter.New(nil, f, starter.Options{}), Runs: f, Emit: func(any) error { return full }}
	tally, err := e.All(t.Context())
	assert.ErrorIs(t, err, full)
	assert.Zero(t, tally.Records)
}

func TestRecordsAreWrittenAsLinesOrAsOneList(t *testing.T) {
	f := newFixture(t)
	write := func(asList bool) string {
		var out strings.Builder
		_, err := export.Exporter{Sessions: starter.New(nil, f, starter.Options{}), Runs: f}.Write(t.Context(), &out, nil, asList)
		require.NoError(t, err)
		return out.String()
	}
	assert.Empty(t, write(false))
	assert.JSONEq(t, "[]", write(true))
	f.run("a", asIs)
	f.run("b", asIs)
	lines := strings.Split(strings.TrimSpace(write(false)), "\n")
	require.Len(t, lines, 2)
	assert.JSONEq(t, "["+lines[0]+","+lines[1]+"]", write(true))
}

func TestAChatEndsWithAReplyAndHasOnlyArgumentsThatAreObjects(t *testing.T) {
	f := newFixture(t)
	bad := store.ModelResponse{Reasoning: "hm", ToolCalls: []store.ToolCall{{ID: "0", Name: "python", Arguments: `{"code": "cut`}}}
	f.session("s", api.StatusExhausted, prompt("hi"), bad, result(0, "Error"), cells("", "1"), result(0, "1"), prompt("more"))
	assert.Equal(t, [][]string{{"user: hi", "assistant: {}", "tool: Error", `assistant: {"code":"1"}`}}, f.read(chat, "s"))
	assert.Equal(t, "assistant: {} (hm)", f.read(export.Options{Reasoning: true}, "s")[0][1])
}

func TestARunIsWhatItsModelWasSentAndItsLastReply(t *testing.T) {
	const step, end = "assistant: Thought: add\nAction: calculator(2+2)", "assistant: Thought: done\nFinal Answer: 4"
	ending := func(text string) func(*store.Trajectory) {
		return func(r *store.Trajectory) { r.Result.LastGeneration = text }
	}
	f := newFixture(t)
	for name, c := range map[string]struct {
		change  func(*store.Trajectory)
		options export.Options
		want    []string
	}{
		"local":     {asIs, chat, []string{"user: 2+2?", step, "tool: 4", end}},
		"hosted":    {func(r *store.Trajectory) { r.Input.Model = "openai/m" }, chat, []string{"user: 2+2?", step, "user: 4", end}},
		"reasoning": {asIs, export.Options{Reasoning: true}, []string{"user: 2+2?", step + " (hm)", "tool: 4", end + " (Final Answer: 5)"}},
		"replay":    {func(r *store.Trajectory) { r.Input.Model = "openai/m" }, replay, []string{"replay", "human: 2+2?", step, "tool: 4", end}},
		"a made-up rest": {
			ending("Thought: done\nFinal Answer: 4\n\nThought: more\nAction: calculator(1)\nObservation: 1"), chat,
			[]string{"user: 2+2?", step, "tool: 4", end},
		},
		"a rest on the same line": {ending("Thought: done\nFinal Answer: 4<|im_end|>4 more"), chat, []string{"user: 2+2?", step, "tool: 4", end}},
		"emphasis in a fence": {
			ending("```\nThought: 4\n**Final Answer: 4**\nObservation: 4\n```"), chat,
			[]string{"user: 2+2?", step, "tool: 4", "assistant: ```\nThought: 4\n**Final Answer: 4**\n```"},
		},
		"reasoning with no start": {ending("hm</think>\nThought: done\nFinal Answer: 4"), chat, []string{"user: 2+2?", step, "tool: 4", end}},
		"out of steps":            {func(r *store.Trajectory) { r.Generations, r.Result.Completed = 1, false }, chat, []string{"user: 2+2?", step}},
		"no action": {
			func(r *store.Trajectory) { r.Result.Completed, r.Result.LastGeneration = false, "Four." }, chat,
			[]string{"user: 2+2?", step, "tool: 4", "assistant: Four."},
		},
	} {
		f.run(name, c.change)
		assert.Equal(t, [][]string{c.want}, f.read(c.options, name), name)
	}
}

func TestASessionIsATrajectoryForEachQuestion(t *testing.T) {
	f := newFixture(t)
	bad := store.ModelResponse{ToolCalls: []store.ToolCall{{ID: "0", Name: "bash", Arguments: "{}"}}}
	f.session("s", api.StatusCompleted,
		prompt("one"), prompt("and"), bad, result(0, "Error"),
		cells("Two\ncells.", "a", "b"), said("first"), result(0, "A"), store.Speech{Text: "secret", Status: store.SpeechHeld}, result(1, "B"),
		store.UserMessage{Source: store.SourceTimer, Text: "up"}, cells("", "c"), said("second"), result(0, "C"), done,
		prompt("silent"), done,
		store.UserMessage{Source: store.SourceSignal, Text: "three"}, done,
		store.UserMessage{Source: store.SourceReminder, Text: "speak"}, cells("", "d"), said("third"), result(0, "D"), done,
	)
	assert.Equal(t, [][]string{{
		"s", "human: one\n\nand",
		"assistant: Thought: Two cells.\nAction: python(\"a\")", "tool: A", "assistant: Thought:\nAction: python(\"b\")", "tool: B",
		"human: [1970-01-01T00:00:00Z]\nWoken by the timer: up", "assistant: Thought:\nAction: python(\"c\")", "tool: C",
		"assistant: Thought: Done.\nFinal Answer: first\n\nsecond",
	}, {
		"s#3", "human: [1970-01-01T00:00:00Z]\nWoken by a signal: three\n\nspeak",
		"assistant: Thought:\nAction: python(\"d\")", "tool: D", "assistant: Thought: Done.\nFinal Answer: third",
	}}, f.read(replay))

	var answers []string
	for _, record := range f.readBack(export.Options{Incomplete: true}) {
		answers = append(answers, record.Name()+"="+record.Answer)
	}
	assert.Equal(t, []string{"s=first\n\nsecond", "s#2=", "s#3=third"}, answers)
}

func TestAnyCellReadsBackInGoAndInPython(t *testing.T) {
	texts := []string{
		"", `print("a", 'b', """c""")`, "if x:\r\n\ty = r'\\n' \\", "\x00\a\x1b\x7f\u0085\u00a0\u2028\ufeff\U000e0001", "“眠り鼠” ‘🐭’：",
		"x\nFinal Answer: no\nAction: calculator(1)", "Final Answer: no", "Action: calculator(1)", "Observation: 1", "<think>", "</think>", "```", "**)",
	}
	f := newFixture(t)
	bodies := []store.Body{prompt("go")}
	for _, text := range texts {
		response := cells(text, text)
		response.Reasoning = text
		bodies = append(bodies, response, result(0, text))
	}
	f.session("s", api.StatusCompleted, append(bodies, said("Do this:\nAction: calculator(1)"), done)...)

	var actions []string
	for _, reasoning := range []bool{false, true} {
		record := f.readBack(export.Options{Reasoning: reasoning})[0]
		assert.Equal(t, "Do this: Action: calculator(1)", record.Answer)
		var codes []string
		for _, action := range record.Actions {
			call, _ := syntax.ParseAction(action)
			var code string
			require.NoError(t, json.Unmarshal(call.Args, &code), action)
			codes = append(codes, code)
		}
		assert.Equal(t, texts, codes)
		actions = record.Actions
	}

	python := exec.Command(cmp.Or(os.Getenv("DORMOUSE_TEST_PYTHON"), "python3"), "-c", `import ast, json, sys
print(json.dumps([ast.literal_eval(line.decode()[len("Action: python"):]) for line in sys.stdin.buffer]))`)
	python.Stdin = strings.NewReader(strings.Join(actions, "\n"))
	out, err := python.Output()
	require.NoError(t, err)
	var codes []string
	require.NoError(t, json.Unmarshal(out, &codes))
	assert.Equal(t, texts, codes)
}

func TestPicturesThatARecordLacksAreCounted(t *testing.T) {
	f := newFixture(t)
	shown := []llm.Attachment{{Name: "a.png"}}
	f.session("s", api.StatusCompleted, store.UserMessage{Text: "Look.", Attachments: shown}, store.ModelResponse{Content: "A cat."})
	f.run("r", func(run *store.Trajectory) { run.Carried = map[int]store.Carried{1: {Attachments: shown}} })
	_, tally, err := f.export(export.Options{Format: export.Chat})
	require.NoError(t, err)
	assert.Equal(t, 2, tally.Pictures)
}
