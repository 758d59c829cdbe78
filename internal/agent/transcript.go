package agent

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// MaxMessageBytes is the most that the model is shown of one text. The store keeps all of it, and the
	// workspace gets all of a prompt or a wake.
	MaxMessageBytes = 200 << 10
	// recentExecutions is how far back runtime.inspect looks.
	recentExecutions = 20
)

// transcript is what a session's events add up to. It is a value: applying an event to one copy
// changes nothing that another can see, as long as only the newest copy is ever extended.
type transcript struct {
	head     int64
	messages []llm.Message
	// marks has an entry for each message, and weight is the sum of the messages' tokens.
	marks  []mark
	weight int
	// counted is what the provider counted of the request for the last response, and uncounted the
	// weight of the messages since. Counted is 0 if it did not say.
	counted, uncounted int
	// answered is the last response's id.
	answered string
	// author is where that response came from, as have all since the one whose Seq is authorSince.
	author                  store.Route
	authorSince, answeredAt int64
	// compacted is the latest compaction, which the first messages stand for.
	compacted store.Compaction
	briefing  store.Briefing
	// notices are for the model to read beside its next cell's result.
	notices []string
	// finished means that the last cell called runtime.finish.
	finished bool
	// digest chains the hashes of the messages, so that a step hashes only what is new.
	digest [sha256.Size]byte
	// open holds the last response's calls that have no result yet, in order.
	open []call
	// sleep is the wait that nothing has ended yet, if there is one.
	sleep *Sleep
	// speech is what the first open call said. Speech is committed just ahead of its result.
	speech []receipt
	recent []execution
	// last is the latest cell that was sent to a kernel, and forgotten the Seq of the latest such
	// that is no longer recent.
	last      sentCell
	forgotten int64
	given     []givenFiles
	// failures holds the kind of each request that has failed since the last message or response.
	failures []string
}

// mark is what a transcript knows of a message besides its text.
type mark struct {
	seq int64
	// tokens is what the message costs a compaction that keeps it. An attachment counts only once the model
	// has answered it, or a large one would be summarised before it was ever seen.
	tokens int
	prompt bool
}

type sentCell struct {
	ID     string `json:"id"`
	Kernel string `json:"kernel"`
	Seq    int64  `json:"seq"`
	// Lost means that nobody saw it end.
	Lost bool `json:"lost,omitempty"`
}

// givenFiles came with the message whose Seq this is.
type givenFiles struct {
	Seq   int64        `json:"seq"`
	Files []store.File `json:"files"`
}

func (t *transcript) givenAfter(seq int64) (files []store.File) {
	for _, given := range t.given {
		if given.Seq > seq {
			files = append(files, given.Files...)
		}
	}
	return files
}

// call is a tool call and its place in the transcript.
type call struct {
	store.ToolCall
	response string
	step     int
	index    int
}

// executionID never uses the model's own call id: models reuse those.
func executionID(response string, index int) string { return fmt.Sprintf("%s.%d", response, index) }

func (c call) executionID() string { return executionID(c.response, c.index) }

// Sleep is a wait that a cell asked for.
type Sleep struct {
	// Execution is the cell's execution id.
	Execution string `json:"execution_id"`
	store.Wait
}

// owesResponse reports whether the model has anything to answer.
func (t *transcript) owesResponse() bool {
	return !t.finished && len(t.messages) > 0 && t.messages[len(t.messages)-1].Role != llm.RoleAssistant
}

// readBy returns the messages for a model, which gets back only the reasoning that it wrote itself since
// the session last changed to it.
func (t *transcript) readBy(route store.Route) []llm.Message {
	messages := slices.Clone(t.messages)
	for i, m := range messages {
		if m.Role == llm.RoleAssistant && (route != t.author || t.marks[i].seq < t.authorSince) {
			messages[i] = m.WithoutReasoning()
		}
	}
	return messages
}

// unanswered returns those of some attachments' names that have come since the last response.
func (t *transcript) unanswered(names []string) (fresh []string) {
	for _, m := range t.messages[t.firstUnanswered():] {
		for _, a := range m.Attachments {
			if slices.Contains(names, a.Name) {
				fresh = append(fresh, a.Name)
			}
		}
	}
	return fresh
}

// firstUnanswered returns the index of the message after the last response.
func (t *transcript) firstUnanswered() int {
	first := len(t.messages)
	for first > 0 && t.messages[first-1].Role != llm.RoleAssistant {
		first--
	}
	return first
}

func (t *transcript) hasCallID(id string) bool {
	return slices.ContainsFunc(t.messages, func(m llm.Message) bool { return m.ToolCallID == id })
}

func (t *transcript) apply(event store.Event) {
	t.head = event.Seq
	switch body := event.Body.(type) {
	case store.UserMessage:
		t.sleep, t.failures, t.finished = nil, nil, false
		if len(body.Files) > 0 {
			t.given = append(t.given, givenFiles{event.Seq, body.Files})
		}
	case store.ModelResponse:
		t.sleep, t.failures, t.open = nil, nil, nil
		t.answered, t.answeredAt, t.counted, t.uncounted = event.ID, event.Seq, 0, 0
		for i, toolCall := range body.ToolCalls {
			t.open = append(t.open, call{toolCall, event.ID, body.Step, i})
		}
	case store.RequestUsage:
		t.applyUsage(body)
	case store.Speech:
		t.applySpeech(event.ID, body)
	case store.ToolResult:
		t.applyResult(event.At, body)
	case store.Briefing:
		t.briefing = body
	case store.Notice:
		t.notices = slices.Concat(t.notices, body.Notes)
	case store.Compaction:
		t.applyCompaction(body)
	}
	if message, shown := Message(event); shown {
		said, _ := event.Body.(store.UserMessage)
		t.add(message, mark{seq: event.Seq, prompt: said.Source == store.SourcePrompt})
	}
}

func (t *transcript) applyUsage(request store.RequestUsage) {
	if request.ErrorKind != "" {
		t.failures = append(t.failures, request.ErrorKind)
	}
	if t.answered == "" || request.ResponseEventID != t.answered {
		return
	}
	if request.Usage != nil {
		t.counted = int(request.Usage.InputTokens)
	}
	if request.Route != t.author {
		t.author, t.authorSince = request.Route, t.answeredAt
	}
}

func (t *transcript) applySpeech(id string, speech store.Speech) {
	if speech.Hold == "" {
		t.speech = append(t.speech, receipt{ID: id, Status: speech.Status, Reason: speech.Reason, Text: job.Clip(speech.Text, 500)})
		return
	}
	t.recent = slices.Clone(t.recent) // Other copies of the transcript share it.
	for i, cell := range t.recent {
		if j := slices.IndexFunc(cell.Speech, func(r receipt) bool { return r.ID == speech.Hold }); j >= 0 {
			t.recent[i].Speech = slices.Clone(cell.Speech)
			t.recent[i].Speech[j] = receipt{ID: speech.Hold, Status: speech.Status, Reason: speech.Reason, Text: job.Clip(speech.Text, 500)}
		}
	}
}

func (t *transcript) applyResult(at time.Time, result store.ToolResult) {
	cell := execution{ID: result.ExecutionID, At: instant(at), Status: result.Status, Speech: append([]receipt{}, t.speech...)}
	if len(t.open) > 0 {
		code, _ := parseCall(t.open[0].ToolCall)
		cell.Step, cell.Code, t.open = t.open[0].step, firstLine(code), t.open[1:]
	}
	if result.Wait != nil {
		t.sleep = &Sleep{result.ExecutionID, *result.Wait}
	}
	if result.Kernel != "" {
		cell.sent, cell.seq, t.last = true, t.head, sentCell{result.ExecutionID, result.Kernel, t.head, result.Status == store.ResultUnknown}
		t.notices = nil
	}
	t.finished = t.finished || result.Output != ""
	if t.recent = append(t.recent, cell); len(t.recent) > recentExecutions {
		t.forgotten, t.recent = max(t.forgotten, t.recent[0].seq), t.recent[1:]
	}
	t.speech = nil
}

func (t *transcript) add(message llm.Message, m mark) {
	if message.Role == llm.RoleAssistant {
		t.markAnswered()
	}
	weight := tokens.Message(message)
	m.tokens = weight - tokens.Attachments([]llm.Message{message})
	t.messages, t.marks = append(t.messages, message), append(t.marks, m)
	t.weight, t.uncounted = t.weight+weight, t.uncounted+weight
	t.digest = chain(t.digest, message)
}

// markAnswered adds to the marks the attachments that have come since the last response.
func (t *transcript) markAnswered() {
	first := t.firstUnanswered()
	if !attachment.In(t.messages[first:]) {
		return
	}
	t.marks = slices.Clone(t.marks) // Other copies of the transcript share it.
	for i := first; i < len(t.marks); i++ {
		t.marks[i].tokens = tokens.Message(t.messages[i])
	}
}

// chain hashes a message onto the digest of those before it.
func chain(digest [sha256.Size]byte, m llm.Message) [sha256.Size]byte {
	fields := []string{string(m.Role), m.Content, m.Reasoning, m.ToolCallID, string(m.Extra)}
	for _, call := range m.ToolCalls {
		fields = append(fields, call.ID, call.Name, call.Arguments, string(call.Extra))
	}
	for _, a := range m.Attachments {
		fields = append(fields, a.SHA256)
	}
	data := digest[:]
	for _, field := range fields {
		data = fmt.Appendf(data, "%d:%s", len(field), field)
	}
	return sha256.Sum256(data)
}

// Message returns an event as the model is shown it, if it is shown it.
func Message(event store.Event) (_ llm.Message, shown bool) {
	switch body := event.Body.(type) {
	case store.UserMessage:
		return llm.Message{Role: llm.RoleUser, Content: userContent(event.At, body), Attachments: body.Attachments}, true
	case store.ModelResponse:
		return assistantMessage(body), true
	case store.ToolResult:
		return llm.Message{Role: llm.RoleTool, ToolCallID: body.CallID, Content: body.Content, Attachments: body.Attachments}, true
	}
	return llm.Message{}, false
}

func assistantMessage(response store.ModelResponse) llm.Message {
	message := llm.Message{
		Role:      llm.RoleAssistant,
		Content:   job.Clip(response.Content, MaxMessageBytes),
		Reasoning: job.Clip(response.Reasoning, MaxMessageBytes),
		Extra:     response.Extra,
	}
	for _, toolCall := range response.ToolCalls {
		if len(toolCall.Arguments) > MaxMessageBytes {
			// Cut inside the string, so that the arguments stay JSON.
			code, _ := parseCall(toolCall)
			toolCall.Arguments = string(encode(map[string]string{"code": job.Clip(code, MaxMessageBytes)}))
		}
		message.ToolCalls = append(message.ToolCalls, llm.ToolCall(toolCall))
	}
	return message
}
