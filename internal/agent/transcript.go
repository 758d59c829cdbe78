package agent

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// maxMessageBytes is the most that the model is shown of one text. The store keeps all of it.
	maxMessageBytes = 200 << 10
	// recentExecutions is how far back runtime.inspect looks.
	recentExecutions = 20
)

// transcript is what a session's events add up to. It is a value: applying an event to one copy
// changes nothing that another can see, as long as only the newest copy is ever extended.
type transcript struct {
	head     int64
	messages []llm.Message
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

type sentCell struct {
	id, kernel string
	seq        int64
}

// givenFiles came with the message whose Seq this is.
type givenFiles struct {
	seq   int64
	files []store.File
}

func (t *transcript) givenAfter(seq int64) (files []store.File) {
	for _, given := range t.given {
		if given.seq > seq {
			files = append(files, given.files...)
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
	// cut means that the response ended at the model's token limit.
	cut bool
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
	return len(t.messages) > 0 && t.messages[len(t.messages)-1].Role != llm.RoleAssistant
}

func (t *transcript) hasCallID(id string) bool {
	return slices.ContainsFunc(t.messages, func(m llm.Message) bool { return m.ToolCallID == id })
}

func (t *transcript) apply(event store.Event) {
	t.head = event.Seq
	switch body := event.Body.(type) {
	case store.UserMessage:
		t.sleep, t.failures = nil, nil
		if len(body.Files) > 0 {
			t.given = append(t.given, givenFiles{event.Seq, body.Files})
		}
	case store.ModelResponse:
		t.sleep, t.failures, t.open = nil, nil, nil
		for i, toolCall := range body.ToolCalls {
			t.open = append(t.open, call{toolCall, event.ID, body.Step, i, body.FinishReason == llm.FinishLength})
		}
	case store.RequestUsage:
		if body.ErrorKind != "" {
			t.failures = append(t.failures, body.ErrorKind)
		}
	case store.Speech:
		t.speech = append(t.speech, receipt{ID: event.ID, Status: body.Status, Reason: body.Reason, Text: job.Clip(body.Text, 500)})
	case store.ToolResult:
		t.applyResult(event.At, body)
	}
	if message, shown := Message(event); shown {
		t.add(message)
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
		cell.sent, cell.seq, t.last = true, t.head, sentCell{result.ExecutionID, result.Kernel, t.head}
	}
	if t.recent = append(t.recent, cell); len(t.recent) > recentExecutions {
		t.forgotten, t.recent = max(t.forgotten, t.recent[0].seq), t.recent[1:]
	}
	t.speech = nil
}

func (t *transcript) add(message llm.Message) {
	t.messages = append(t.messages, message)
	t.digest = chain(t.digest, message)
}

// chain hashes a message onto the digest of those before it.
func chain(digest [sha256.Size]byte, m llm.Message) [sha256.Size]byte {
	fields := []string{string(m.Role), m.Content, m.Reasoning, m.ToolCallID, string(m.Extra)}
	for _, call := range m.ToolCalls {
		fields = append(fields, call.ID, call.Name, call.Arguments, string(call.Extra))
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
		return llm.Message{Role: llm.RoleUser, Content: userContent(event.At, body)}, true
	case store.ModelResponse:
		return assistantMessage(body), true
	case store.ToolResult:
		return llm.Message{Role: llm.RoleTool, ToolCallID: body.CallID, Content: body.Content}, true
	}
	return llm.Message{}, false
}

func assistantMessage(response store.ModelResponse) llm.Message {
	message := llm.Message{
		Role:      llm.RoleAssistant,
		Content:   job.Clip(response.Content, maxMessageBytes),
		Reasoning: job.Clip(response.Reasoning, maxMessageBytes),
		Extra:     response.Extra,
	}
	for _, toolCall := range response.ToolCalls {
		if len(toolCall.Arguments) > maxMessageBytes {
			// Cut inside the string, so that the arguments stay JSON.
			code, _ := parseCall(toolCall)
			toolCall.Arguments = string(encode(map[string]string{"code": job.Clip(code, maxMessageBytes)}))
		}
		message.ToolCalls = append(message.ToolCalls, llm.ToolCall(toolCall))
	}
	return message
}
